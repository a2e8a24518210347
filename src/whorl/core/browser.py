"""Opening an address in the user's browser."""

import os
import sys
import threading
import webbrowser


def show(url: str) -> None:
    """Open an address if there is a display. Elsewhere a text browser would start on top of the prompt."""
    if sys.platform == "darwin" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))):
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

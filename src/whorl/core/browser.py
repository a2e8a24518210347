"""Opening an address in the user's browser."""

import os
import sys
import threading

from whorl.core import processes
from whorl.core.search_paths import without_projects


def show(url: str) -> None:
    """Open an address if there is a display. Elsewhere a text browser would start on top of the prompt."""
    if sys.platform == "darwin" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))):
        threading.Thread(target=open_and_wait, args=[url], daemon=True).start()


def open_and_wait(url: str) -> None:
    """Open an address. `webbrowser` searches its process's PATH, so it gets a process of its own."""
    command = [sys.executable, "-I", "-c", "import sys, webbrowser; webbrowser.open(sys.argv[1])", url]
    env = without_projects(os.environ)
    processes.run_blocking(command, env=env, stdin=None, stdout=None, stderr=None, leads="nothing")

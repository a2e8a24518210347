"""Showing values: text goes to the cell's output, and pictures to the host."""

import base64
import sys
from collections.abc import Sequence
from typing import Any

from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher

from whorl.core.images import image_block
from whorl.kernel import frames
from whorl.kernel.inside.link import link

FORMATS = ("text/plain", "image/png", "image/jpeg")
_PRIME_ATTACHMENT = "application/vnd.prime-agent.attachment+json"
"""How a skill that was written for Prime Agent shows an image."""
_INLINE = "module://matplotlib_inline.backend_inline"


def show(bundle: dict[str, Any]) -> None:
    """Show a value that IPython has formatted, given by media type."""
    attached = bundle.get(_PRIME_ATTACHMENT, {}).get("data")
    if picture := bundle.get("image/png") or bundle.get("image/jpeg") or attached:
        data = base64.b64decode(picture) if isinstance(picture, str) else picture
        link.send(frames.Picture(image_block(data, "that was displayed")))
    if text := bundle.get("text/plain"):
        print(text)


class Publisher(DisplayPublisher):
    """Shows what a cell passes to `display()`."""

    def publish(self, data: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        show(data)

    def clear_output(self, wait: bool = False) -> None:
        pass


class LastValue(DisplayHook):
    """Holds a cell's last value until the kernel takes it. Unlike `Out` and `_`, it then lets go."""

    value: Any = None

    def __call__(self, result: Any = None) -> None:
        self.value = result

    def take(self) -> Any:
        value, self.value = self.value, None
        return value


class InlineFigures:
    """An import hook that picks matplotlib's backend.

    `MPLBACKEND` would leak to the project's own Python, which cannot import that backend.
    """

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> None:
        if name == "matplotlib.pyplot":
            matplotlib = sys.modules["matplotlib"]
            if not isinstance(dict.get(matplotlib.rcParams, "backend"), str):
                matplotlib.rcParams["backend"] = _INLINE

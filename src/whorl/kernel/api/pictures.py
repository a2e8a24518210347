"""`attach_image()`."""

import os
from pathlib import Path

from whorl.core import bounded
from whorl.core.images import LARGEST_FILE, image_block
from whorl.kernel import frames
from whorl.kernel.api.calling import checked, ready, wrong
from whorl.kernel.inside.link import link


@checked
def attach_image(path: str | os.PathLike[str]) -> str:
    """Look at an image file: it comes with this cell's output. Large ones are scaled down.

    Matplotlib figures and images passed to display() are attached without this.
    """
    if not isinstance(path, str | os.PathLike):
        raise wrong(attach_image, f"path must be the path of a file, not {type(path).__name__}")
    data = bounded.read(Path(path).expanduser(), LARGEST_FILE)
    link.send(frames.Picture(image_block(data, str(path))))
    return ready(f"Attached {path}.")

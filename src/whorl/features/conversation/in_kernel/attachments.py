"""`attach_image()`, and loading a user's attachment into a variable."""

import os
from pathlib import Path

from whorl.core import size_limits
from whorl.core.images import LARGEST_FILE, image_block
from whorl.core.paths import as_on_disk
from whorl.features.conversation import file_values
from whorl.kernel import frames
from whorl.kernel.inside import variables
from whorl.kernel.inside.functions.calling import checked, ready, wrong
from whorl.kernel.inside.link import link
from whorl.kernel.inside.values.former_names import Unpickler


@checked
def attach_image(path: str | os.PathLike[str]) -> str:
    """Look at an image file: it comes with this cell's output. Large ones are scaled down.

    Matplotlib figures and images passed to display() are attached without this.

    Example:
        attach_image("plot.png")
    """
    if not isinstance(path, str | os.PathLike):
        raise wrong(attach_image, f"path must be the path of a file, not {type(path).__name__}")
    data = size_limits.read(Path(as_on_disk(os.fspath(path))).expanduser(), LARGEST_FILE)
    link.send(frames.Picture(image_block(data, str(path))))
    return ready(f"Attached {path}.")


def bind(name: str, path: str, is_pickle: bool = False) -> None:
    """Give the variable `name` the content of an attached file."""
    if is_pickle:
        with open(path, "rb") as file:
            variables.namespace()[name] = Unpickler(file).load()
    else:
        variables.namespace()[name] = file_values.load(Path(path))

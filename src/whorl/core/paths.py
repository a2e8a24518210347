"""Finding a file whose name looks like the one that was typed."""

import os
import unicodedata


def as_on_disk(name: str) -> str:
    """Return the path of the one file that differs from `name` only invisibly, or else `name`.

    macOS, for example, puts a narrow space before the "AM" of a screenshot, and writes accents apart.
    """
    folder, last = os.path.split(name)
    if not last or os.path.lexists(os.path.expanduser(name)):
        return name
    folder = as_on_disk(folder)
    try:
        alike = [
            other for other in os.listdir(os.path.expanduser(folder) or ".") if _look(other) == _look(last)
        ]
    except OSError:
        return name
    return os.path.join(folder, alike[0] if len(alike) == 1 else last)


def _look(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\u202f", " ").replace("\xa0", " ")

"""Reads what follows `local/` in a model's name: a path, a hub repo or a file in a hub repo."""

import os
import re
from pathlib import Path

from whorl.core.errors import UsageError, suggest
from whorl.models.embedded import folder

DEFAULT = "default"
DEFAULT_REPO = "Qwen/Qwen3-4B-GGUF"
FALLBACK_REPOS = ("HuggingFaceTB/SmolLM3-3B", "HuggingFaceTB/SmolLM2-1.7B-Instruct")
"""Only the first is downloaded. The second is used if it alone is on disk."""
CONNECT = "run `whorl login`, set a key such as OPENAI_API_KEY, or describe a server in models.json"

_NAME = r"\w(?:[\w.-]{0,94}\w)?"
_HUB = re.compile(rf"({_NAME}/{_NAME})(?:/((?:[^/.][^/]*/)*[^/]+\.gguf))?", re.ASCII | re.IGNORECASE)


def split_hub(reference: str) -> tuple[str, str | None]:
    """Split a reference into the hub repo, and the file in it if one is named."""
    match = _HUB.fullmatch(reference)
    if not match or "--" in match[1] or ".." in match[1]:
        raise UsageError(
            f"{reference!r} is neither a path that exists nor a hub repo. "
            "Write local/OWNER/REPO, local/OWNER/REPO/FILE.gguf or local/PATH."
        )
    return match[1], match[2]


def resolve(reference: str, cwd: Path) -> str:
    """Checks a reference without the network. Only a path comes back changed, and it is then absolute."""
    if reference == DEFAULT:
        return reference
    # Links stay as they are: the hub's cache keeps a file's name, and so its siblings, only in the link.
    path = Path(os.path.abspath(cwd / os.path.expanduser(reference)))
    if reference and (os.path.lexists(path) or _is_written_as_path(reference, cwd)):
        locate(path)
        return str(path)
    split_hub(reference)
    return reference


def _is_written_as_path(reference: str, cwd: Path) -> bool:
    if reference.startswith(("/", ".", "~")):
        return True
    return folder.is_gguf(reference) and (reference.count("/") < 2 or os.path.isdir((cwd / reference).parent))


def locate(path: Path) -> Path:
    """Return the GGUF file to load for a path, or the path itself if it is a checkpoint to convert."""
    try:
        if not path.exists():
            siblings = os.listdir(path.parent) if path.parent.is_dir() else []
            hint = suggest(path.name, siblings) or " Give the path of a GGUF file or of a model's folder."
            raise UsageError(f"There is no model at {path}.{hint}")
        if not path.is_dir():
            return _first_part(path)
        names = folder.list_folder(path)
        if parts := folder.choose_gguf(names):
            return _first_part(path / parts[0])
    except OSError as error:
        raise UsageError(f"Cannot read the model at {path}: {error.strerror}.") from None
    if not folder.choose_safetensors(names):
        raise UsageError(
            f"{path} holds no complete model. It needs a GGUF file, or config.json and safetensors weights."
        )
    folder.require_convertible(path / folder.CONFIG, names, str(path))
    return path


def _first_part(path: Path) -> Path:
    if not _has_gguf_magic(path):
        raise UsageError(f"{path} is not a GGUF file. Give a .gguf file, a model's folder or a hub repo.")
    parts = [path.with_name(name) for name in folder.parts_of(path.name)]
    if missing := [part.name for part in parts if not part.is_file()]:
        raise UsageError(f"{path} is one part of a split model. Put {missing[0]} beside it.")
    return parts[0]


def _has_gguf_magic(path: Path) -> bool:
    if not path.is_file():  # Opening a pipe would block.
        return False
    with path.open("rb") as file:
        return file.read(4) == b"GGUF"

"""Tests on absolute, normalised paths. They use no `pathlib`, which is slow to import."""

import os


def parents(path: str) -> list[str]:
    """Return the folders above a path, the nearest first."""
    found = []
    while path not in ("/", ""):
        path = path.rpartition("/")[0] or "/"
        found.append(path)
    return found


def is_within(path: str, folder: str) -> bool:
    """Tell whether a path is the folder or lies below it. Nothing is within the empty path."""
    return bool(folder) and f"{path}/".startswith(f"{folder.rstrip('/')}/")


def nearest_folder(path: str) -> str:
    """Return the path if it is a folder, and otherwise the nearest folder above it."""
    while path != "/" and not os.path.isdir(path):
        path = path.rpartition("/")[0] or "/"
    return path

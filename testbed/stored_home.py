"""Stores a home that this source writes in tests/homes, and unpacks one for a test.

`python -m testbed.stored_home NAME` adds one. It holds the folder `home`, and a folder for each project.
"""

import argparse
import contextlib
import fnmatch
import hashlib
import json
import os
import re
import shutil
import sys
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

import whorl
from testbed import stored_sessions
from testbed.scratch import Scratch
from testbed.scripted import ScriptedModel

HOMES = Path(__file__).parent.parent / "tests" / "homes"
ROOT = Path("/tmp/whorl-stored-home")
"""Where every home is made, since a home records its paths."""
ADDRESS = "http://model.invalid/v1"
"""What stands for the scripted model's address."""

_NOT_KEPT = ("overlays", "packages", "cache", "__pycache__", "daemon.log", "token", "pid", "lock", "*.lock")
_DOT = "dot-"
"""Stands for a name's leading dot. Git would not store a `.git`, and would obey a `.gitignore`."""
_SEALED_BYTES = 4096
"""A cache's seal is the checksum of this much of the end of the log that it covers."""
_CHECKSUM_BYTES = 4


def write(target: Path) -> None:
    """Make a home with the real command, and store it and its projects in `target`."""
    ROOT.mkdir()
    try:
        with (
            contextlib.closing(ScriptedModel()) as model,
            contextlib.closing(Scratch(ROOT, model)) as scratch,
        ):
            scratch.env["PATH"] = os.defpath
            stored_sessions.run_all(scratch)
        _store(scratch.home, target / "home")
        for name in stored_sessions.PROJECTS:
            _store(ROOT / name, target / name)
    finally:
        shutil.rmtree(ROOT)
    _rewrite(target, {model.url: ADDRESS, str(Path(whorl.__file__).parent): "/opt/whorl"})


def unpack(name: str, scratch: Scratch) -> None:
    """Copy a stored home and its projects into `scratch`, as if they had been made there."""
    _unpack(HOMES / name / "home", scratch.home, file_mode=0o600, folder_mode=0o700)
    _rewrite(scratch.home, {str(ROOT): str(scratch.root), ADDRESS: scratch.model.url})
    for project in (HOMES / name).iterdir():
        if project.name != "home":
            _unpack(project, scratch.root / project.name, file_mode=0o644, folder_mode=0o755)
            _rename_stores(scratch.home, ROOT / project.name, scratch.root / project.name)
    # This file's modification time says when a store is to be deleted, and a clone does not keep it.
    in_a_month = time.time() + 30 * 86_400
    for path in scratch.home.glob("checkpoints/*/expires"):
        os.utime(path, (in_a_month, in_a_month))


def _files(folder: Path) -> Iterator[Path]:
    """The regular files under a folder, relative to it."""
    for path in sorted(folder.rglob("*")):
        if path.is_file():
            yield path.relative_to(folder)


def _store(source: Path, target: Path) -> None:
    """Copy only what a git clone keeps: the contents of files, under names that git leaves alone."""
    for path in _files(source):
        if any(fnmatch.filter(path.parts, pattern) for pattern in _NOT_KEPT):
            continue
        copy = target.joinpath(*(re.sub(r"^\.", _DOT, part) for part in path.parts))
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / path, copy)


def _unpack(source: Path, target: Path, file_mode: int, folder_mode: int) -> None:
    """Reverse `_store`. It sets the modes, because checkpoints record them and a clone's follow its umask."""
    for path in _files(source):
        copy = target.joinpath(*(re.sub(f"^{_DOT}", ".", part) for part in path.parts))
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / path, copy)
    for path in (target, *target.rglob("*")):
        path.chmod(folder_mode if path.is_dir() else file_mode)


def _rename_stores(home: Path, old_project: Path, new_project: Path) -> None:
    """Rename a project's checkpoints and harness files, whose names hold a digest of its path."""
    old = hashlib.sha256(bytes(old_project)).hexdigest()
    new = hashlib.sha256(bytes(new_project)).hexdigest()
    for folder, length in (("checkpoints", 16), ("harness/projects", 12)):
        for path in list((home / folder).glob(f"*{old[:length]}*")):
            path.rename(path.with_name(path.name.replace(old[:length], new[:length])))


def _rewrite(folder: Path, replacements: dict[str, str]) -> None:
    """Replace text in all the JSON files under a folder, and in the caches of those that are logs."""
    for path in folder.rglob("*.json*"):
        before = path.read_bytes()
        path.write_bytes(_replace_in_json(before, replacements))
        for cache in path.with_suffix("").glob("*.cache"):
            _rewrite_cache(cache, before, replacements)


def _rewrite_cache(path: Path, old_log: bytes, replacements: dict[str, str]) -> None:
    """Keep a log's cache valid, as it is when a user upgrades. Whorl would otherwise never read it."""
    cache = msgspec.msgpack.decode(path.read_bytes()[:-_CHECKSUM_BYTES])
    covered = old_log[: cache["size"]]
    if cache["seal"] != zlib.crc32(covered[-_SEALED_BYTES:]):
        return
    covered = _replace_in_json(covered, replacements)
    cache = _replace_in_value(cache, replacements)
    cache["size"] = len(covered)
    cache["seal"] = zlib.crc32(covered[-_SEALED_BYTES:])
    packed = msgspec.msgpack.encode(cache)
    path.write_bytes(packed + zlib.crc32(packed).to_bytes(_CHECKSUM_BYTES))


def _replace_in_json(data: bytes, replacements: dict[str, str]) -> bytes:
    for old, new in replacements.items():
        data = data.replace(json.dumps(old)[1:-1].encode(), json.dumps(new)[1:-1].encode())
    return data


def _replace_in_value(value: Any, replacements: dict[str, str]) -> Any:
    match value:
        case str():
            for old, new in replacements.items():
                value = value.replace(old, new)
            return value
        case list():
            return [_replace_in_value(item, replacements) for item in value]
        case dict():
            return dict(_replace_in_value([key, item], replacements) for key, item in value.items())
        case _:
            return value


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m testbed.stored_home", description="Add a stored home.")
    parser.add_argument("name", help="its folder in tests/homes: the version or commit that writes it")
    name = parser.parse_args().name
    if not re.fullmatch(r"\w[\w.-]*", name):
        parser.error(f"{name!r} is not the name of a version or a commit.")
    if (HOMES / name).exists():
        sys.exit(f"{HOMES / name} is there already, and a stored home is never made again.")
    if ROOT.exists():
        sys.exit(f"{ROOT} is in the way. Remove it, unless another home is being written.")
    os.umask(0o022)  # for the modes that `unpack` gives
    write(HOMES / name)


if __name__ == "__main__":
    main()

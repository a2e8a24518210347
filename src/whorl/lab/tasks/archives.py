"""A task's folders as tar archives, so that the task needs no file of the machine that loaded it."""

import io
import itertools
import os
import shutil
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path

from whorl.lab.tasks.task import digest_of

JUNK = ("__pycache__", ".DS_Store", "__MACOSX")
_SYSTEM = ("/dev", "/usr/bin", "/usr/lib", "/usr/local/bin", f"{sys.base_prefix}/bin")
"""Links to these stay links."""


def contents(folder: Path, is_grader: bool, above: tuple[Path, ...] = ()) -> Iterator[tuple[Path, Path]]:
    """Yield the name and the source of everything in a folder."""
    folder = folder.resolve()
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        if not set(name.parts).isdisjoint(JUNK):
            continue
        if not _must_follow(path, folder, is_grader, above):
            yield name, path
            continue
        real = path.resolve()
        yield name, real
        if real.is_dir():
            for inner, source in contents(real, is_grader, (folder, *above)):
                yield name / inner, source


def _must_follow(path: Path, folder: Path, is_grader: bool, above: tuple[Path, ...]) -> bool:
    """Tell whether a path is a link that would break in a copy, or give a grader away."""
    if not (path.is_symlink() and os.path.exists(path)):
        return False
    real = path.resolve()
    is_loop = any(outer.is_relative_to(real) for outer in (folder, *above))
    if is_loop or any(map(real.is_relative_to, _SYSTEM)):
        return False
    return is_grader if path.readlink().is_absolute() else not real.is_relative_to(folder)


def pack(members: list[tuple[Path, Path]]) -> tuple[bytes, str]:
    """Return a tar archive, and a digest of it that owners and times do not change."""
    parts: list[object] = []
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, path in members:
            archive.add(path, name, recursive=False)
            if path.is_symlink():
                parts += [str(name), os.readlink(path)]
            else:
                parts += [str(name), digest_of(path.read_bytes()) if path.is_file() else False]
    return packed.getvalue(), digest_of(*parts)


def in_pieces(packed: bytes, known: dict[bytes, bytes]) -> tuple[bytes, ...]:
    """Cut an archive around its files' contents. Pieces that are `known` are shared, and others added."""
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        spans = [(each.offset_data, each.offset_data + each.size) for each in archive if each.size]
    cuts = [0, *itertools.chain.from_iterable(spans), len(packed)]
    pieces = (packed[start:end] for start, end in itertools.pairwise(cuts))
    return tuple(known.setdefault(piece, piece) for piece in pieces)


def unpack(packed: bytes, folder: Path, keeps_links: bool = True) -> None:
    """Extract an archive's folders, files and links, as the user's own and writable.

    A link may lead anywhere, but nothing is written through one, or outside `folder`. Python's filters for
    extraction would do this job, but 3.11.2 lacks them.
    """
    folder.mkdir(parents=True, exist_ok=True)
    folder = folder.resolve()
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        for member in archive:
            name = Path(member.name)
            is_linked = any((folder / step).is_symlink() for step in (name, *name.parents))
            if is_linked or name.is_absolute() or ".." in name.parts:
                raise OSError(f"The archive's {member.name!r} could be written outside {folder}.")
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if member.issym():
                if keeps_links:
                    path.symlink_to(member.linkname)
            elif member.isdir():
                path.mkdir(exist_ok=True)
                path.chmod(member.mode & 0o777 | 0o700)
            elif source := archive.extractfile(member):  # a hard link becomes a copy
                with path.open("wb") as file:
                    shutil.copyfileobj(source, file)
                path.chmod(member.mode & 0o777 | 0o200)
                os.utime(path, (member.mtime, member.mtime))

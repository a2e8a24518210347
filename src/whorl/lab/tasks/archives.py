"""A task's folders as tar archives, so that the task needs no file of the machine that loaded it."""

import io
import os
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path

from whorl.lab.tasks.task import digest_of

LITTER = ("__pycache__", ".DS_Store", "__MACOSX")
_SYSTEM = ("/dev", "/usr/bin", "/usr/lib", "/usr/local/bin", f"{sys.base_prefix}/bin")
"""Links to these stay links."""


def contents(folder: Path, is_grader: bool, above: tuple[Path, ...] = ()) -> Iterator[tuple[Path, Path]]:
    """Each name, with its source. A link that would break or give a grader away becomes what it leads to."""
    folder = folder.resolve()
    for path in sorted(folder.rglob("*")):
        if not set((name := path.relative_to(folder)).parts).isdisjoint(LITTER):
            continue
        real = Path(os.path.realpath(path))
        is_kept = not (path.is_symlink() and os.path.exists(path)) or (
            any(map(real.is_relative_to, _SYSTEM))
            or any(each.is_relative_to(real) for each in (folder, *above))
            or (not is_grader if path.readlink().is_absolute() else real.is_relative_to(folder))
        )
        yield name, path if is_kept else real
        if not is_kept and real.is_dir():
            yield from ((name / inner, each) for inner, each in contents(real, is_grader, (folder, *above)))


def pack(members: list[tuple[Path, Path]]) -> tuple[bytes, str]:
    """With a digest that owners and times do not change."""
    parts: list[object] = []
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, path in members:
            archive.add(path, name, recursive=False)
            is_file = path.is_file() and not path.is_symlink()
            parts += [
                str(name),
                digest_of(path.read_bytes()) if is_file else path.is_symlink() and os.readlink(path),
            ]
    return packed.getvalue(), digest_of(*parts)


def unpack(packed: bytes, folder: Path) -> None:
    def ours(member: tarfile.TarInfo, _: str) -> tarfile.TarInfo:
        return member.replace(uid=None, gid=None, uname=None, gname=None, mode=member.mode | 0o200)  # type: ignore[arg-type]

    folder.mkdir(exist_ok=True)
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        archive.extractall(folder, filter=ours)

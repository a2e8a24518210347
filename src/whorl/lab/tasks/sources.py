"""Finding a data set's files, here or on the Hugging Face hub, and all that must be hidden with them."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from whorl.core.errors import UsageError, WhorlError
from whorl.lab.tasks import rows
from whorl.lab.tasks.rows import Text
from whorl.lab.tasks.task import outermost


class Source(Struct, frozen=True, forbid_unknown_fields=True):
    """The keys of `[tasks]` that every benchmark has."""

    path: Text | None = None
    repo: Text | None = None
    revision: Text | None = None

    def __post_init__(self) -> None:
        if self.path and (self.repo or self.revision):
            raise ValueError("repo and revision are for the hub, and cannot go with a path")


class Found(NamedTuple):
    files: list[Path]
    hidden: tuple[str, ...]


def find(source: Source, base: Path, repo: str, *patterns: str, revision: str | None = None) -> Found:
    """Find the files that `patterns` name in the official `repo`, or in a folder that is a copy of it."""
    if source.path:
        root = Path(os.path.abspath(base / os.path.expanduser(source.path)))
        if not root.is_dir():
            root.stat()  # raises if it is missing
            return Found([root], _hidden(root, [root]))
        flat = [os.path.basename(pattern) for pattern in patterns]
        files = _matching(root, patterns) or _matching(root, flat) or _data_files(root)
        if not files:
            raise UsageError(f"{root} has no {patterns[0]}, nor any file of rows.")
    else:
        revision = source.revision or (None if source.repo else revision)
        repo = source.repo or repo
        root = _download(repo, revision, patterns)
        files = _matching(root, patterns)
        if not files:
            raise UsageError(f"The data set {repo} has no {patterns[0]}.")
    return Found(files, _hidden(root, files))


def _matching(root: Path, patterns: Sequence[str]) -> list[Path]:
    return sorted({path for pattern in patterns for path in root.glob(pattern) if path.is_file()})


def _data_files(root: Path) -> list[Path]:
    """Return the files of rows in `root` itself. Those in its folders may be other splits."""
    return [path for path in _matching(root, ["[!.]*"]) if path.suffix.lower() in rows.SUFFIXES]


def _hidden(root: Path, files: Sequence[Path]) -> tuple[str, ...]:
    """Return the paths to hide. The hub's caches may hold the same answers under other names."""
    paths: list[str | Path] = [root, *files]
    with contextlib.suppress(ImportError):
        from huggingface_hub import constants

        converted = os.environ.get("HF_DATASETS_CACHE") or Path(constants.HF_HOME, "datasets")
        paths += [constants.HF_HUB_CACHE, constants.HF_XET_CACHE, converted]
    real = {Path(os.path.realpath(os.path.expanduser(path))) for path in paths}
    return tuple(sorted(map(str, outermost(real))))


def _download(repo: str, revision: str | None, patterns: Sequence[str]) -> Path:
    hub = rows.library("huggingface_hub", "A data set from the hub")
    from huggingface_hub import constants

    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        return Path(
            hub.snapshot_download(repo, repo_type="dataset", revision=revision, allow_patterns=list(patterns))
        )
    except Exception as error:  # which HTTP library's errors it raises depends on its version
        cause = error.__cause__ or error
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if status in (401, 403, 404):
            at = f" at {revision}" if revision else ""
            raise UsageError(
                f"The hub refused the data set {repo}{at} (HTTP {status}). "
                "Check its name; if it is private or gated, set HF_TOKEN."
            ) from None
        reason = str(cause).strip().partition("\n")[0].rstrip(".") or type(cause).__name__
        raise WhorlError(
            f"Cannot download the data set {repo}: {reason}. Try again, or give a copy as tasks.path."
        ) from None

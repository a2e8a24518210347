"""A store that serves only for diffs, and so holds no ignored file and nothing of git's."""

import asyncio
import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from whorl.core.git import GitError
from whorl.features.checkpoints.workspace import keeping
from whorl.features.checkpoints.workspace.scanning import Scan, pointed_to
from whorl.features.checkpoints.workspace.store import Store


class _ShownScan(Scan):
    """Finds only the files whose changes are shown."""

    def _tracked(self, tree: bytes) -> Iterable[bytes]:
        """Read the checkout's index with the store's git, since a cell may have configured the checkout's."""
        index = os.path.join(pointed_to(os.path.join(tree, b".git"), b"gitdir: "), b"index")
        if os.path.isfile(index):
            with contextlib.suppress(GitError):  # a broken index tracks nothing
                listing = self.git.run("ls-files", "-z", tree=tree, index=Path(os.fsdecode(index)))
                return listing.split(b"\0")[:-1]
        return []

    def _all_below(self, top: bytes, is_git: bool) -> Iterator[tuple[bytes, os.stat_result]]:
        return iter(())


class ScratchStore(Store):
    """The snapshots of a folder that `/undo` does not cover."""

    scan_kind = _ShownScan

    async def discard(self) -> None:
        """Remove the store, if it has been made."""
        with contextlib.suppress(OSError):
            await asyncio.to_thread(keeping.discard, self.path)

"""The starting files of gated runs, which outlast their checkpoints so that the runs can become tasks.

A start is a second commit that shares the checkpoint's files. Since it stays for long, it has no ignored
files, none of git's own, and no files of credentials. All of this blocks, and needs the store's lock.
"""

import os
import re

import msgspec
from msgspec.structs import replace

from whorl.core.secrets.files import is_credentials_file
from whorl.features.checkpoints.workspace import commits, keeping, snapshot
from whorl.features.checkpoints.workspace.git import StoreGit


def keep(git: StoreGit, checkpoint: str) -> None:
    """Keep a checkpoint's files as the start of a gated run."""
    if keeping.renew(git.store, checkpoint, keeping.STARTS):
        return
    saved = snapshot.load(git, checkpoint, trees=("files",))
    secret = [path for path, item in saved.items.items() if item.blob and _holds_secrets(path)]
    items = {path: item for path, item in saved.items.items() if path not in secret}
    left_out = saved.left_out | dict.fromkeys(secret, "may hold secrets")
    notes = replace(saved, items=items, extra={}, left_out=left_out).notes()
    edits = [
        commits.start_from(git.run("rev-parse", f"{checkpoint}^{{tree}}").strip()),
        commits.delete(b"extra"),
        *(commits.delete(b"files/" + path) for path in secret),
        commits.add_content(b"notes", msgspec.msgpack.encode(notes)),
    ]
    keeping.keep_start(git.store, checkpoint, commits.write(git, (), edits)[0])


def find(git: StoreGit, checkpoint: str) -> str | None:
    """Return the commit that has a checkpoint's files, if they are kept as a start."""
    is_id = re.fullmatch("[0-9a-f]{40}", checkpoint)
    return keeping.start_of(git.store, checkpoint) if is_id else None


def _holds_secrets(path: bytes) -> bool:
    return is_credentials_file(os.fsdecode(os.path.basename(path)))

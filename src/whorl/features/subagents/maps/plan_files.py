"""The files from which an `rlm.map` can go on: its tasks, and the variables that they inherit."""

import asyncio
import contextlib
import hashlib
import os
import socket
import struct
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.interfaces import SavedVariables
from whorl.core import files
from whorl.core.errors import WhorlError
from whorl.core.home import project_root
from whorl.features.subagents.spawning import Order
from whorl.kernel.connections import Connections
from whorl.kernel.saved import GO, Unreadable, pack_chunks
from whorl.kernel.store import Store, number_of

_ATTEMPTS_TO_SAVE = 3
"""A kernel learns from a failed snapshot which value to treat differently."""


class Call(Struct, frozen=True):
    """Digests by which to recognise a call of `rlm.map` when it is made again."""

    tasks: list[str]
    """Of each task with its options."""
    data: str
    """Of all the variables."""


class Plan(Struct, frozen=True):
    orders: list[Order]
    concurrency: int
    call: Call


def identify(orders: list[Order], cwd: Path, cell: str) -> Call:
    """Digest a call that an agent in `cwd` makes, in a way that a move of its project does not change.

    Inherited variables are too large to compare, so the code of the calling `cell` stands for them.
    """
    root = project_root(cwd)
    bare = [replace(order, parcels=(), digests=(), fork=None, shares_fork=False) for order in orders]
    tasks = [_digest(replace(order, cwd=_relative_to(root, order.cwd))) for order in bare]
    data = [(order.digests, order.inherit) for order in orders]
    inherits = any(order.inherit for order in orders)
    return Call(tasks, _digest((data, cell if inherits else None)))


def write(folder: Path, plan: Plan) -> str:
    """Store a plan durably, and return its path from `folder`. This blocks."""
    name = f"maps/{os.urandom(8).hex()}.plan"
    (folder / "maps").mkdir(mode=0o700, parents=True, exist_ok=True)
    # A fork does not outlive this host, and its number means nothing to the next.
    orders = [replace(order, fork=None) for order in plan.orders]
    files.replace(folder / name, msgspec.msgpack.encode(replace(plan, orders=orders)))
    for changed in (folder / "maps", folder / "parcels", folder):
        if changed.exists():
            files.sync_folder(changed)
    return name


def read(folder: Path, name: str | None) -> Plan:
    """Load a plan, or raise `WhorlError`. This blocks."""
    if name is None:
        raise WhorlError("The map's tasks were not stored.")
    try:
        return msgspec.msgpack.decode((folder / name).read_bytes(), type=Plan)
    except (OSError, msgspec.DecodeError) as error:
        raise WhorlError(f"The file of the map's tasks cannot be read: {error}") from None


async def save_variables(parent: Agent, fork: Connections) -> str | None:
    """Have a map's fork write a snapshot. Returns its folder's path from the parent's, or None on failure."""
    name = f"maps/{os.urandom(8).hex()}"
    store = Store(parent.log.folder / name)
    parents = Store(parent.log.folder / "kernel")
    await parent.feature(SavedVariables).persist()
    await parent.write(lambda: files.share(parents.folder, store.folder, "*.evicted"))
    known = await parent.write(lambda: _borrow_chunks(parents, store))
    for _ in range(_ATTEMPTS_TO_SAVE):
        draft, output = await parent.write(lambda: store.draft("snapshot"))
        await _write_snapshot(fork, output, parent.settings.snapshot_patience, known)
        with contextlib.suppress(Unreadable, OSError):
            await asyncio.to_thread(store.commit, draft)
            await asyncio.to_thread(store.thin, number_of(draft), (), 0)
            return name
    return None


def _borrow_chunks(parents: Store, store: Store) -> bytes:
    """Link the files of the parent's newest snapshot, and return the table of its chunks. This blocks."""
    chunks = [chunk for _, path in parents.snapshots()[:1] for chunk in parents.reusable(number_of(path))]
    store.borrow(parents, {chunk.file for chunk in chunks})
    return pack_chunks(chunks)


async def _write_snapshot(fork: Connections, output: int, patience: float, known: bytes) -> None:
    """Return once the fork has written to `output`, or has failed to. This closes `output`."""
    channel, theirs = socket.socketpair()
    with channel, contextlib.suppress(OSError):
        with theirs, open(output, "wb"):
            channel.send(struct.pack("d", patience))
            socket.send_fds(fork.side, [b"."], [output, theirs.fileno()])
        channel.setblocking(False)
        await asyncio.get_running_loop().sock_sendall(channel, GO + known)
        channel.shutdown(socket.SHUT_WR)
        await asyncio.get_running_loop().sock_recv(channel, 1000)


def _relative_to(root: Path, directory: str) -> str:
    return os.path.relpath(directory, root) if Path(directory).is_relative_to(root) else directory


def _digest(value: object) -> str:
    return hashlib.blake2b(msgspec.msgpack.encode(value), digest_size=16).hexdigest()

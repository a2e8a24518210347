"""Sending rollouts to a Ray cluster. cluster_node.py is the other end."""

import asyncio
import contextlib
import logging
import os
import pickle
import signal
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from whorl.core.errors import UsageError, needs_extra
from whorl.core.text import clip, count
from whorl.lab.isolation.cleanup import remove_folder
from whorl.lab.results.row import Row
from whorl.lab.rollouts import cluster_node
from whorl.lab.rollouts.evaluation import RunRollout
from whorl.lab.rollouts.manifest import source_digest
from whorl.lab.rollouts.rollout import Job
from whorl.lab.tasks import archives
from whorl.models.spec import ModelSpec

_MOST_LOSSES = 3
"""How many workers a rollout may lose. One that takes its node down would otherwise take down every one."""
_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # which would upload the working directory, graders and all
}


@contextlib.contextmanager
def joined(address: str, model: ModelSpec) -> Iterator[RunRollout]:
    """Join a cluster whose nodes all know `model`, and give a function that runs a rollout on it."""
    ray = _connect(address)
    run_on_node = ray.remote(num_cpus=1, max_retries=0)(cluster_node.run)
    source = source_digest()
    errors = ray.exceptions
    lost = (errors.WorkerCrashedError, errors.NodeDiedError, errors.ObjectLostError, errors.OutOfMemoryError)

    async def run_rollout(job: Job, folder: Path) -> Row:
        if not job.kept:
            await asyncio.to_thread(remove_folder, folder)
        for losses in range(_MOST_LOSSES):
            try:
                answer = await run_on_node.remote(source, pickle.dumps((job, model)))
            except lost as error:
                cause = clip(str(error).strip(), 300)
                continue
            except errors.RayError as error:
                why = str(error).strip().rpartition("\n")[2]
                raise UsageError(
                    f"The cluster cannot run a rollout. Has each node this Whorl? {why}"
                ) from None
            if isinstance(answer, str):
                raise UsageError(answer)
            encoded_row, archive = answer
            await asyncio.to_thread(archives.unpack, archive, folder)
            row = msgspec.json.decode(encoded_row, type=Row)
            return replace(row, attempts=row.attempts + losses)
        problem = f"It was lost with {count(_MOST_LOSSES, 'worker')} in turn. {cause}"
        if job.kept:
            return replace(job.kept[0], problem=problem)
        return job.row("harness failure", problem, attempts=_MOST_LOSSES)

    try:
        yield run_rollout
    finally:
        ray.shutdown()  # which ends the rollouts that are under way


def _connect(address: str) -> Any:
    if address != "auto":
        _check_address(address)
    os.environ.update(_QUIET)
    try:
        import ray
    except ImportError:
        raise needs_extra("--ray", "ray") from None
    on_term = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:
        raise UsageError(f"Cannot join the Ray cluster at {address}: {clip(str(error), 500)}") from None
    finally:
        signal.signal(signal.SIGTERM, on_term)
    return ray


def _check_address(address: str) -> None:
    """Check the address, since Ray would try a wrong one for minutes, or for some words start a cluster."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), 20).close()
    except ValueError:
        raise UsageError(f"--ray takes HOST:PORT, ray://HOST:PORT or auto, not {address!r}.") from None
    except OSError as error:
        raise UsageError(f"There is no Ray cluster at {address}: {error.strerror or error}.") from None

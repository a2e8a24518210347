"""One rollout on a node of a Ray cluster, with that node's own home and keys."""

import asyncio
import dataclasses
import io
import os
import pickle
import socket
import tarfile
import tempfile
from pathlib import Path

import msgspec
import psutil

from whorl.core.errors import UsageError
from whorl.core.home import Home
from whorl.lab.config import Study
from whorl.lab.isolation.cleanup import remove_folder
from whorl.lab.isolation.sandbox import with_history
from whorl.lab.rollouts import rollout
from whorl.lab.rollouts.hiding import scratch_root_at
from whorl.lab.rollouts.manifest import source_digest
from whorl.lab.rollouts.rollout import Job
from whorl.lab.rollouts.runner import Lab
from whorl.models.spec import ModelSpec


def run(source: str, pickled: bytes) -> tuple[bytes, bytes] | str:
    """Run a pickled job and model. Return the row and an archive of its files, or why this node cannot."""
    try:
        if source != source_digest():
            raise UsageError("Its Whorl is not the same as this one.")
        return asyncio.run(_run(*pickle.loads(pickled)))
    except UsageError as error:
        return f"The node {socket.gethostname()} cannot run this evaluation. {error}"


async def _run(job: Job, model: ModelSpec) -> tuple[bytes, bytes]:
    # With the cluster's token, an agent could have code run outside its sandbox.
    env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    home = Home.locate(env)
    async with Lab.opened(home, env) as lab:
        study = await lab.checked(Study(job.config, [job.task], home.models))
        _check_same(await lab.describe(study), model)
        await lab.warm_up(study)
        workers = _workers_folder()
        with scratch_root_at(workers / str(os.getpid())) as own:
            job = dataclasses.replace(job, hidden=(*with_history(job.hidden), str(workers), *_ray_paths()))
            (own / "work").mkdir()
            (own / "kept").mkdir()
            row = await rollout.run(job, lab.host, env, own / "kept", own / "work")
            return msgspec.json.encode(row), _pack(own / "kept")


def _check_same(ours: ModelSpec, theirs: ModelSpec) -> None:
    """Raise `UsageError` if the models differ, except in address: each node may have a server of its own."""
    fields = [name for name in ours.__struct_fields__ if name != "base_url"]
    if unlike := [name.replace("_", " ") for name in fields if getattr(ours, name) != getattr(theirs, name)]:
        raise UsageError(f"It has another {' and '.join(unlike)} for {ours.name}. See its models.json.")


def _workers_folder() -> Path:
    """Return the folder that has a subfolder for each of the node's workers, without those of dead ones."""
    workers = Path(os.path.realpath(tempfile.gettempdir()), f"whorl-node-{os.geteuid()}")
    workers.mkdir(mode=0o700, exist_ok=True)
    if workers.lstat().st_uid != os.geteuid():
        raise UsageError(f"{workers} is another user's. Set TMPDIR to a folder of your own.")
    for folder in workers.iterdir():
        if folder.name.isdigit() and not psutil.pid_exists(int(folder.name)):
            remove_folder(folder)
    return workers


def _ray_paths() -> list[str]:
    """Return where Ray keeps its token, and the objects that it spills, which hold graders."""
    spilled = os.path.join(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir(), "ray")
    paths = (os.path.expanduser("~/.ray"), os.environ.get("RAY_AUTH_TOKEN_PATH"), spilled)
    return [os.path.realpath(path) for path in paths if path]


def _pack(folder: Path) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
        archive.add(folder, ".", filter=lambda member: None if member.isdev() else member)
    return packed.getvalue()

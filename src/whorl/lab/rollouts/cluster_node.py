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


def roll(source: str, order: bytes) -> tuple[bytes, bytes] | str:
    """Its row and an archive of its files, or why this node is unfit. `order` holds a job and its model."""
    try:
        if source != source_digest():
            raise UsageError("Its Whorl is not the same as this one.")
        return asyncio.run(_roll(*pickle.loads(order)))
    except UsageError as error:
        return f"The node {socket.gethostname()} cannot run this evaluation. {error}"


async def _roll(job: Job, model: ModelSpec) -> tuple[bytes, bytes]:
    # With the cluster's token, an agent could have code run outside its walls.
    env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    async with Lab.opened(home := Home.locate(env), env) as lab:
        study = await lab.checked(Study(job.config, [job.task], home.models))
        _check_same(await lab.describe(study), model)
        await lab.warm_up(study)
        with scratch_root_at((common := _common()) / str(os.getpid())) as scratch_root:
            hidden = (*with_history(job.hidden), str(common), *_of_ray())
            place, work = scratch_root / "kept", scratch_root / "work"
            work.mkdir()
            row = await rollout.run(dataclasses.replace(job, hidden=hidden), lab.host, env, place, work)
            return msgspec.json.encode(row), _pack(place)


def _check_same(ours: ModelSpec, theirs: ModelSpec) -> None:
    """The address may differ, so that each node can have a server of its own."""
    fields = (each for each in ours.__struct_fields__ if each != "base_url")
    if unlike := [each.replace("_", " ") for each in fields if getattr(ours, each) != getattr(theirs, each)]:
        raise UsageError(f"It has another {' and '.join(unlike)} for {ours.name}. See its models.json.")


def _common() -> Path:
    """It has a folder for each of the node's workers. Those of the dead are cleared."""
    common = Path(os.path.realpath(tempfile.gettempdir()), f"whorl-node-{os.geteuid()}")
    common.mkdir(mode=0o700, exist_ok=True)
    if common.lstat().st_uid != os.geteuid():
        raise UsageError(f"{common} is another user's. Set TMPDIR to a folder of your own.")
    for folder in common.iterdir():
        if folder.name.isdigit() and not psutil.pid_exists(int(folder.name)):
            remove_folder(folder)
    return common


def _of_ray() -> list[str]:
    """Where Ray keeps its token, and the objects that it spills, which hold graders."""
    spilled = os.path.join(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir(), "ray")
    paths = (os.path.expanduser("~/.ray"), os.environ.get("RAY_AUTH_TOKEN_PATH"), spilled)
    return [os.path.realpath(each) for each in paths if each]


def _pack(place: Path) -> bytes:
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz", compresslevel=1) as archive:
        archive.add(place, ".", filter=lambda member: None if member.isdev() else member)
    return packed.getvalue()

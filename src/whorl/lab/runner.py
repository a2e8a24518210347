"""Running the rollouts of an evaluation that are not done yet."""

import asyncio
import contextlib
import dataclasses
import os
import platform
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from msgspec.structs import replace

import whorl
from whorl.errors import UsageError, WhorlError
from whorl.events import Event, Progress
from whorl.exchange import html
from whorl.exchange.keys import known_keys
from whorl.features.unattended.graders import digests
from whorl.harness.ledger import Ledger
from whorl.home import Home, project_root
from whorl.host.host import Host
from whorl.kernel.sandbox.abilities import abilities
from whorl.lab import neighbours, results, rollout
from whorl.lab.config import Study
from whorl.lab.results import Results, Row
from whorl.lab.rollout import Job
from whorl.lab.tasks.task import digest_of
from whorl.lab.walls import with_history
from whorl.models.naming import split_thinking
from whorl.models.spec import ModelSpec
from whorl.tasks import in_turns
from whorl.text import inert

Roll = Callable[[Job, Path], Awaitable[Row]]
"""Runs a job, and leaves its files in that folder."""

_LIBRARIES = ("ipython", "xllamacpp", "ray", "arc-agi", "arcengine", "mazebench", "gymnasium", "gepa", "trl")


class Lab:
    """What many evaluations share: a zygote, connections, and any embedded model."""

    def __init__(self, host: Host, env: Mapping[str, str]) -> None:
        self.host, self.env = host, env
        self._loaded: dict[str, str] = {}

    @classmethod
    @contextlib.asynccontextmanager
    async def opened(cls, home: Home, env: Mapping[str, str]) -> AsyncIterator["Lab"]:
        host = Host(home)
        try:
            yield cls(host, env)
        finally:
            await host.close()

    async def checked(self, study: Study) -> Study:
        """With its model named in full. Raises `UsageError`, and calls no model."""
        config, models = study.config, self.host.catalog(self.env)
        name, level = split_thinking(config.model.id)
        model = await models.choose(name, None, study.path.parent)
        if config.limits.cost and not models.is_priced(model):
            raise UsageError(
                f"A limit on cost cannot be kept with {model}, whose price is unknown. See models.json."
            )
        if config.run.isolate and not any(await asyncio.to_thread(abilities)):
            raise UsageError(
                "This system cannot hide graders from the agent. To accept that, set run.isolate = false."
            )
        chosen = replace(config.model, id=model, thinking=config.model.thinking or level)
        return replace(study, config=replace(config, model=chosen))

    async def describe(self, study: Study) -> ModelSpec:
        """The model of a `checked` study."""
        models = self.host.catalog(self.env)
        return models.describe(await models.choose(study.config.model.id, None, study.path.parent))

    async def warm_up(self, study: Study) -> None:
        """So that fetching and loading an embedded model is in no rollout's time."""
        told = set[str]()

        def say(event: Event) -> None:
            text = event.label if isinstance(event, Progress) else event.text
            if text not in told:
                told.add(text)
                print(inert(text), file=sys.stderr)

        await (models := self.host.catalog(self.env)).open(study.config.model.id, say)
        self._loaded |= models.loaded

    def starting_harness(self, study: Study) -> bytes:
        given = study.config.agent.harness
        path = self.host.home.harness / "global.jsonl" if given == "global" else Path(given or os.devnull)
        if not (given and path.exists()):
            return b""
        (ledger := Ledger(path, "global", "global")).refresh()
        for problem in ledger.catalogue.problems:
            raise UsageError(f"{path} is not a whole harness. {problem}")
        return path.read_bytes()

    async def evaluate(
        self,
        study: Study,
        folder: Path,
        harness: bytes | None = None,
        on_row: Callable[[Row | None, int, int], None] = lambda *_: None,
        roll: Roll | None = None,
        also_hidden: tuple[str, ...] = (),
    ) -> list[Row]:
        """Of a `checked` study. `on_row` hears of each, with how many are done, of how many."""
        kept, config = Results(folder), study.config
        harness = self.starting_harness(study) if harness is None else harness
        keys = known_keys(self.host.home, self.env)
        sources = {path for task in study.tasks for path in task.hidden}
        hidden = tuple(with_history((*sources, str(study.path), str(kept.folder), *also_hidden)))
        with kept.writing(_manifest(study, harness, self._loaded)), yard_for(kept.folder) as yard:
            neighbours.announce(self.host.home, kept.folder, yard)
            done = {(each.task, each.repeat) for each in kept.rows()}
            jobs = [
                Job(task, repeat, config, harness, hidden)
                for repeat in range(config.run.repeats)
                for task in study.tasks
            ]
            on_row(None, len(done), len(jobs))

            async def one(job: Job) -> None:
                place = kept.place(job.task.id, job.repeat)
                job = dataclasses.replace(job, hidden=(*hidden, *neighbours.paths(self.host.home)))
                row = await (roll(job, place) if roll else rollout.run(job, self.host, self.env, place, yard))
                await asyncio.to_thread(
                    kept.add, row := await asyncio.to_thread(_with_transcript, row, place, kept, keys)
                )
                done.add((row.task, row.repeat))
                on_row(row, len(done), len(jobs))

            await in_turns(
                [each for each in jobs if (each.task.id, each.repeat) not in done], one, config.run.parallel
            )
            return kept.rows()


@contextlib.contextmanager
def yard_for(owner: Path) -> Iterator[Path]:
    """Where rollouts work. It is outside any checkout, and a killed run's is cleared by the next."""
    name = f"whorl-lab-{digest_of(os.geteuid(), owner)}"
    with yard_at(Path(os.path.realpath(tempfile.gettempdir()), name)) as yard:
        yield yard


@contextlib.contextmanager
def yard_at(yard: Path) -> Iterator[Path]:
    if project_root(yard) != yard:
        raise UsageError(
            f"The temp folder {yard.parent} is inside a git checkout. Set TMPDIR to one that is not."
        )
    rollout.remove(yard)
    yard.mkdir(mode=0o700)
    try:
        yield yard
    finally:
        rollout.remove(yard)


def _with_transcript(row: Row, place: Path, kept: Results, keys: set[str]) -> Row:
    for log in place.glob("*.jsonl"):
        with contextlib.suppress(WhorlError):  # a log that never got its header
            (place / "transcript.html").write_text(html.page(log, keys), "utf-8")
    found = next(
        (each for name in ("transcript.html", "output.txt") if (each := place / name).exists()), None
    )
    return replace(row, transcript=str(found.relative_to(kept.folder))) if found else row


def _skills_digest(study: Study) -> str:
    folders = map(Path, study.config.agent.settings.get("skills", ()))
    return digest_of(*(each for folder in folders for each in digests([folder]).values()))


def _manifest(study: Study, harness: bytes, loaded: Mapping[str, str]) -> dict[str, Any]:
    model = study.config.model.id
    weights = loaded.get(model, "")  # `local/default` is not the same model on every machine
    versions = {
        "whorl": whorl.__version__,
        "source": source_digest(),
        "python": sys.version.split()[0],
        "system": platform.platform(),
    }
    for name in _LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return {
        "version": results.VERSION,
        "name": study.path.stem,
        "model": model if model.endswith(weights) else f"{model} ({weights})",
        "harness": digest_of(harness),
        "skills": _skills_digest(study),
        "versions": [versions],
        "config": study.config,
        "tasks": {each.id: each.digest for each in study.tasks},
    }


def source_digest() -> str:
    """A version number does not tell one commit from the next."""
    package = Path(whorl.__file__).parent
    return digest_of(
        *(each.read_bytes() for each in sorted(package.rglob("*")) if each.suffix in (".py", ".md"))
    )

"""Running the rollouts of an evaluation that are not done yet."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from whorl.core.errors import UsageError
from whorl.core.home import Home, project_root
from whorl.core.tasks import in_turns
from whorl.features.exchange.keys import known_keys
from whorl.features.learning.harness import flattened
from whorl.features.learning.harness.store import Harness, shared_ledgers
from whorl.lab.config import Study
from whorl.lab.results.folder import SCORING_KEYS, ResultsFolder
from whorl.lab.results.row import Row
from whorl.lab.rollouts import hiding, progress, rollout
from whorl.lab.rollouts.evaluation import Evaluation, RunRollout, Slot
from whorl.lab.rollouts.hiding import paths_to_hide, scratch_root_for
from whorl.lab.rollouts.manifest import manifest_of, skills_digest
from whorl.lab.rollouts.rollout import Job
from whorl.lab.tasks.task import digest_of
from whorl.models.naming import split_thinking
from whorl.models.spec import ModelSpec
from whorl.safety.sandbox.confinement.abilities import abilities
from whorl.server.host.host import Host


class Lab:
    """What many evaluations share: a zygote, connections, and any embedded model."""

    def __init__(self, host: Host, env: Mapping[str, str]) -> None:
        self.host, self.env = host, env
        self._loaded: dict[str, str] = {}
        self._weights: dict[str, str] = {}

    @classmethod
    @contextlib.asynccontextmanager
    async def opened(cls, home: Home, env: Mapping[str, str]) -> AsyncIterator["Lab"]:
        host = Host(home)
        try:
            yield cls(host, env)
        finally:
            await host.close()

    async def ready(self, study: Study) -> Study:
        """`checked`, and warmed up."""
        await self.warm_up(study := await self.checked(study))
        return study

    async def checked(self, study: Study) -> Study:
        """With its model named in full. Raises `UsageError`, and calls no model."""
        config, models = study.config, self.host.catalog(self.env)
        name, level = split_thinking(config.model.id)
        model = await models.choose(name, None, study.path.parent)
        if config.limits.cost and not models.is_priced(model):
            raise UsageError(
                f"A limit on cost cannot be kept with {model}, whose price is unknown. See models.json."
            )
        if config.run.isolate and not (await asyncio.to_thread(abilities)).confines:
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
        model = await (models := self.host.catalog(self.env)).open(study.config.model.id, progress.loading())
        self._weights[study.config.model.id] = model.spec.weights
        self._loaded |= models.loaded

    def starting_harness(self, study: Study) -> bytes:
        given, home = study.config.agent.harness, self.host.home
        if given == "project":
            live = Harness(shared_ledgers(home.harness, project_root(Path.cwd())), self.host.clock).refresh()
            tasks = tuple(sorted(flattened.learned_from(live)))
            return flattened.encode(flattened.of(live.ledgers, live.clock.now()), tasks)
        path = home.harness / "global.jsonl" if given == "global" else Path(given or os.devnull)
        if not (given and path.exists()):
            return b""
        flattened.read(path)
        return path.read_bytes()

    def starting_edition(self, study: Study) -> flattened.FlatHarness:
        return flattened.of(flattened.decode(self.starting_harness(study)).ledgers, self.host.clock.now())

    def conditions(self, study: Study) -> str:
        """A digest of all that can move a rollout's score, but for its task and its harness."""
        config, weights = study.config, self._weights.get(study.config.model.id, "")
        scoring = [getattr(config.run, name) for name in SCORING_KEYS]
        agent = replace(config.agent, harness=None)
        return digest_of(config.model, weights, agent, config.limits, scoring, skills_digest(study))

    @contextlib.contextmanager
    def open_evaluation(
        self,
        study: Study,
        folder: Path,
        harness: bytes | None = None,
        roll: RunRollout | None = None,
        also_hidden: tuple[str, ...] = (),
    ) -> Iterator["Evaluation"]:
        """Of a `checked` study."""
        kept, model = ResultsFolder(folder), study.config.model.id
        harness = self.starting_harness(study) if harness is None else harness
        manifest = manifest_of(study, harness, self._loaded) | {"weights": self._weights.get(model, "")}
        hidden = paths_to_hide(study, str(kept.folder), *also_hidden)
        with kept.writing(manifest), scratch_root_for(kept.folder) as scratch_root:
            hiding.register_evaluation(self.host.home, kept.folder, scratch_root)

            async def here(job: Job, place: Path) -> Row:
                return await rollout.run(job, self.host, self.env, place, scratch_root)

            rows = {(each.task, each.repeat): each for each in kept.rows()}
            keys = known_keys(self.host.home, self.env)
            yield Evaluation(study, kept, harness, hidden, roll or here, self.host.home, keys, rows)

    async def evaluate(
        self,
        study: Study,
        folder: Path,
        harness: bytes | None = None,
        on_row: Callable[[Row | None, int, int], None] = lambda *_: None,
        roll: RunRollout | None = None,
        also_hidden: tuple[str, ...] = (),
    ) -> list[Row]:
        """Of a `checked` study. `on_row` hears of each, with how many are done, of how many."""
        with self.open_evaluation(study, folder, harness, roll, also_hidden) as arm:
            slots = arm.slots(study.tasks)
            on_row(None, len(arm.rows), len(slots))

            async def one(slot: Slot) -> None:
                on_row(await arm.run(slot), len(arm.rows), len(slots))

            await in_turns([each for each in slots if not arm.row(each)], one, study.config.run.parallel)
            return arm.kept.rows()

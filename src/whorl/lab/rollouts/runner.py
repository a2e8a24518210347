"""The `Lab`, which checks studies and runs the rollouts of an evaluation that are not done yet."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from whorl.core.errors import UsageError
from whorl.core.home import Home, project_root
from whorl.core.tasks import in_turns
from whorl.features.exchange.keys import known_keys
from whorl.features.learning.harness import flattened
from whorl.features.learning.harness.store import Harness, shared_ledgers
from whorl.lab.config import Model, Run, Study
from whorl.lab.results.folder import SCORING_KEYS, ResultsFolder
from whorl.lab.results.forecast import Forecast, forecast
from whorl.lab.results.row import Row, join_versions
from whorl.lab.rollouts import grading, progress, rollout
from whorl.lab.rollouts.evaluation import PASSES, Evaluation, RunRollout
from whorl.lab.rollouts.hiding import evaluation_folders, paths_to_hide, register_evaluation, scratch_root_for
from whorl.lab.rollouts.manifest import manifest_of, model_settings, skills_digest
from whorl.lab.rollouts.rollout import Job
from whorl.lab.tasks.task import Task, digest_of
from whorl.models.naming import split_thinking
from whorl.models.spec import ModelSpec
from whorl.safety.sandbox.confinement.abilities import abilities
from whorl.server.host.host import Host


async def require_isolation(run: Run) -> None:
    if run.isolate and not (await asyncio.to_thread(abilities)).confines:
        problem = "This system cannot hide graders from the agent."
        raise UsageError(f"{problem} To accept that, set run.isolate = false.")


class Lab:
    """What many evaluations share: a zygote, connections, and any embedded model."""

    def __init__(self, host: Host, env: Mapping[str, str]) -> None:
        self.host = host
        self.env = env
        self._loaded: dict[str, str] = {}
        self._specs: dict[str, ModelSpec] = {}

    @classmethod
    @contextlib.asynccontextmanager
    async def opened(cls, home: Home, env: Mapping[str, str]) -> AsyncIterator["Lab"]:
        host = Host(home)
        try:
            yield cls(host, env)
        finally:
            await host.close()

    async def checked(self, study: Study) -> Study:
        """Return the study with its model named in full. Raises `UsageError` if it cannot be run here."""
        config = study.config
        models = self.host.catalog(self.env)
        name, level = split_thinking(config.model.id)
        model = await models.choose(name, None, study.path.parent)
        if config.limits.cost and not models.is_priced(model):
            problem = f"A limit on cost cannot be kept with {model}, whose price is unknown."
            raise UsageError(f"{problem} See models.json.")
        await require_isolation(config.run)
        await grading.require_judges(study.tasks, models)
        self._specs.setdefault(model, models.describe(model))
        return study.with_tables(model=Model(model, config.model.thinking or level))

    async def describe(self, study: Study) -> ModelSpec:
        """Return the description of a checked study's model."""
        models = self.host.catalog(self.env)
        return models.describe(await models.choose(study.config.model.id, None, study.path.parent))

    async def warm_up(self, study: Study) -> None:
        """Fetch and load an embedded model now, so that this is in no rollout's time."""
        models = self.host.catalog(self.env)
        model = await models.open(study.config.model.id, progress.loading())
        self._specs[study.config.model.id] = model.spec
        self._loaded |= models.loaded

    def live_harness(self) -> Harness:
        """Return the user's own harness: the global ledger, and the current project's."""
        ledgers = shared_ledgers(self.host.home.harness, project_root(Path.cwd()))
        return Harness(ledgers, self.host.clock).refresh()

    def starting_harness(self, study: Study) -> bytes:
        """Return the ledger that each rollout starts with a copy of."""
        given = study.config.agent.harness
        if given == "project":
            live = self.live_harness()
            tasks = tuple(sorted(flattened.learned_from(live)))
            return flattened.encode(flattened.of(live.ledgers, live.clock.now()), tasks)
        if not given:
            return b""
        path = self.host.home.harness / "global.jsonl" if given == "global" else Path(given)
        if not path.exists():
            return b""
        flattened.read(path)  # which raises if it is damaged
        return path.read_bytes()

    def conditions(self, study: Study) -> str:
        """Return a digest of all that can change a rollout's score, but for its task and its harness."""
        config = study.config
        spec = self._specs[config.model.id]
        model = (config.model, spec.weights, model_settings(spec))
        scoring = [getattr(config.run, name) for name in SCORING_KEYS]
        agent = replace(config.agent, harness=None)
        return digest_of(model, agent, config.limits, scoring, skills_digest(study))

    def forecast(self, study: Study, folders: Sequence[Path], more: int = 0) -> Forecast:
        """Forecast what is left of evaluating a checked study in each of `folders`, and `more` rollouts."""
        model = study.config.model.id
        digests = {task.id: task.digest for task in study.tasks}
        repeats = study.config.run.repeats

        def usable_rows(folder: Path) -> list[Row]:
            results = ResultsFolder(folder)
            try:
                manifest = results.manifest()
                rows = [row for row in results.rows() if row.is_paid_for and row.model == model]
            except UsageError:
                return []
            if manifest["config"]["agent"]["attempts"] != study.config.agent.attempts:
                return []
            return [row for row in rows if manifest["tasks"].get(row.task, "") == digests.get(row.task)]

        done = [row for folder in folders for row in usable_rows(folder) if row.repeat < repeats]
        earlier = done or [
            row for folder in evaluation_folders(self.host.home) for row in usable_rows(folder)
        ]
        rollouts = len(folders) * len(study.tasks) * repeats - len(done) + more
        return forecast(study, rollouts, self._specs[model].price, earlier)

    @contextlib.contextmanager
    def open_evaluation(
        self,
        study: Study,
        folder: Path,
        harness: bytes | None = None,
        also_hidden: tuple[str, ...] = (),
        run_rollout: RunRollout | None = None,
    ) -> Iterator[Evaluation]:
        """Begin or resume an evaluation of a checked study. Without `run_rollout`, its rollouts run here."""
        home = self.host.home
        results = ResultsFolder(folder)
        model = study.config.model.id
        harness = self.starting_harness(study) if harness is None else harness
        manifest = manifest_of(study, harness, self._loaded.get(model, ""), self._specs[model])
        hidden = paths_to_hide(study, str(results.folder), *also_hidden)
        with results.writing(manifest), scratch_root_for(results.folder) as scratch_root:
            register_evaluation(home, results.folder, scratch_root)

            async def run_here(job: Job, rollout_folder: Path) -> Row:
                return await rollout.run(job, self.host, self.env, rollout_folder, scratch_root)

            rows = {(row.task, row.repeat): row for row in results.rows()}
            secrets = known_keys(home, self.env)
            served = join_versions(
                row.model_version for row in rows.values() if row.is_paid_for and row.total_tokens
            )
            version = "" if ", " in served else served
            yield Evaluation(
                study, results, harness, hidden, run_rollout or run_here, home, secrets, rows, version
            )

    async def evaluate(
        self,
        study: Study,
        folder: Path,
        harness: bytes | None = None,
        on_row: progress.OnRow = lambda *_: None,
        run_rollout: RunRollout | None = None,
        also_hidden: tuple[str, ...] = (),
    ) -> list[Row]:
        """Run the rollouts of a checked study that `folder` has no score for, and return all its rows."""
        with self.open_evaluation(study, folder, harness, also_hidden, run_rollout) as evaluation:
            planned = evaluation.planned(study.tasks)
            done = sum(not evaluation.lacks(*rollout) for rollout in planned)
            on_row(None, done, len(planned), "")

            async def run(rollout: tuple[Task, int]) -> None:
                nonlocal done
                row = await evaluation.run(*rollout)
                done += row.is_scored
                on_row(row, done, len(planned), "")

            for _ in range(PASSES):
                missing = [rollout for rollout in planned if evaluation.lacks(*rollout)]
                await in_turns(missing, run, study.config.run.parallel)
            return evaluation.results.rows()

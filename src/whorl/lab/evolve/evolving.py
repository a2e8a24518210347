"""One round of evolution: search, then test the best on tasks that the search never saw."""

from pathlib import Path

from msgspec.structs import asdict, astuple, replace

from whorl.core import files
from whorl.core.errors import UsageError
from whorl.core.home import project_root
from whorl.core.text import count
from whorl.features.learning.harness import flattened
from whorl.lab import splits
from whorl.lab.config import Model, Study
from whorl.lab.evolve import gepa_adapter
from whorl.lab.evolve.budget import Allowance, Exhausted
from whorl.lab.evolve.options import Options
from whorl.lab.evolve.proposer import Proposer
from whorl.lab.evolve.result import Difference, Evolved
from whorl.lab.evolve.search import Search
from whorl.lab.evolve.search_space import SearchSpace
from whorl.lab.results.folder import ResultsFolder, locked
from whorl.lab.results.row import join_versions
from whorl.lab.rollouts import ab_test, progress, reflection, side_by_side
from whorl.lab.rollouts.runner import Lab
from whorl.lab.splits import Splits
from whorl.lab.tasks.task import digest_of

_DEFAULT_ROLLOUTS_PER_TASK = 6


def planned(study: Study, options: Options, out: Path) -> tuple[Splits, Allowance]:
    """Return an evolution's splits and budget, without calling a model. Raises `UsageError`."""
    gepa_adapter.require_installed()
    side_by_side.require_whorl(study)
    parts = splits.divide(study, out, ("train", "validation", "test"))
    repeats = study.config.run.repeats
    batch = min(options.batch, len(parts.train))
    kept_back = 2 * len(parts.test) * repeats
    least = kept_back + 2 * (len(parts.validation) + batch) * repeats
    if options.rollouts and options.rollouts < least:
        raise UsageError(
            f"{study.path}: evolve.rollouts is {options.rollouts:,}, "
            f"and trying and testing one change takes {least:,}."
        )
    rollouts = options.rollouts or _DEFAULT_ROLLOUTS_PER_TASK * len(study.tasks) * repeats
    return parts, Allowance(replace(options, batch=batch), rollouts, kept_back)


async def run(lab: Lab, study: Study, options: Options, out: Path) -> Evolved:
    """Run or resume a round, writing only in `out`. Any change but to the budget begins a new round."""
    study = study.with_harness(study.config.agent.harness or "project")
    parts, budget = planned(study, options, out)
    start = flattened.decode(lab.starting_harness(study))
    ids_in_use = {lesson.id for ledger in lab.live_harness().ledgers for lesson in ledger.entries()}
    space = SearchSpace(flattened.of(start.ledgers, lab.host.clock.now()), options, ids_in_use)
    study = await lab.checked(study)
    reflector = await _reflecting_model(lab, study, options)
    if options.cost and not lab.host.catalog(lab.env).is_priced(study.config.model.id):
        raise UsageError(f"evolve.cost cannot be kept with {study.config.model.id}, whose price is unknown.")
    with locked(out):
        await lab.warm_up(study)
        splits.remember(parts, out)
        method = replace(options, rollouts=None, tokens=None, cost=None, capture=False, new_tasks=1)
        marks = [[task.marks for task in part] for part in astuple(parts)]
        repeats = study.config.run.repeats
        digest = digest_of(lab.conditions(study), repeats, flattened.encode(space.start), method, marks)
        folder = out / f"round-{digest}"
        folder.mkdir(exist_ok=True)
        progress.say(
            f"{count(len(parts.train), 'task')} to learn from, {len(parts.validation):,} to choose by and "
            f"{len(parts.test):,} for the test; at most {budget.rollouts:,} rollouts, in {folder}"
        )
        test_study = study.with_tasks(parts.test)
        progress.say(f"The test: {lab.forecast(test_study, []).power_text()}")
        progress.say(f"At most: {lab.forecast(study, [], budget.rollouts).cost_text()}")
        async with reflection.open_agent(
            lab, study, space.start, reflector, folder / "reflection", out
        ) as agent:
            proposer = Proposer(agent, space, reflector)
            with progress.bar() as on_row:
                search = Search(lab, study, parts, space, proposer, budget, folder, on_row)
                try:
                    await gepa_adapter.run(search)
                    stopped_by = "having nothing more to try"
                except Exhausted as limit:
                    stopped_by = f"the limit on {limit}"
        evolved = await _test_best(search, stopped_by, flattened.learned_from(start))
        ResultsFolder(out).save("result.json", evolved)
        return evolved


async def _reflecting_model(lab: Lab, study: Study, options: Options) -> Model:
    given = Model(options.model, options.thinking) if options.model else study.config.model
    limits = replace(study.config.limits, cost=options.cost)
    model = (await lab.checked(study.with_tables(model=given, limits=limits))).config.model
    return Model(model.id, options.thinking or model.thinking)


async def _test_best(search: Search, stopped_by: str, inherited: set[str]) -> Evolved:
    """Test the best candidate. `inherited` marks the tasks that the starting harness was learned from."""
    parts = search.splits
    out = search.folder.parent
    score, best = search.best
    before, after = search.space.start, search.space.harness_of(best)
    sides = {"before": before, "after": after}
    learned = inherited | {mark for task in (*parts.train, *parts.validation) for mark in task.marks}
    for name, marks in (("before", inherited), ("after", learned)):
        ledger = flattened.encode(sides[name], tuple(sorted(marks)))
        files.replace(search.folder / f"{name}.jsonl", ledger, 0o644)
    digests = tuple(digest_of(flattened.encode(flat)) for flat in (before, after))
    changed = flattened.differing(before, after)
    test = None
    if changed:
        folder = search.folder / f"test-{digests[1]}"
        test = await ab_test.run(search.lab, search.study, sides, parts.test, folder, hidden=out)
        for name in sides:
            for row in ResultsFolder(folder / name).rows():
                search.spent.add(row)
    return Evolved(
        project=str(project_root(Path.cwd())),
        model=search.study.config.model.id,
        model_version=join_versions(search.model_versions),
        harnesses=digests,
        round=str(search.folder),
        splits={name: [task.id for task in tasks] for name, tasks in asdict(parts).items()},
        digests=[task.digest for task in search.study.tasks],
        learned_from=tuple(sorted(learned)),
        candidates=len(search.scores) - 1,
        validation=(next(iter(search.scores.values()))[0], score),
        stopped_by=stopped_by,
        spent=search.spent,
        changes=[Difference(before.get(key), after[key]) for key in changed],
        test=test,
        tests_run=len(list(out.glob("round-*/test-*"))),
    )

"""One round of evolution: search, then test the best on tasks that the search never saw."""

import sys
from pathlib import Path

from msgspec.structs import replace

from whorl.core import files
from whorl.core.errors import UsageError
from whorl.core.home import project_root
from whorl.core.text import count, inert
from whorl.features.learning.harness import flattened
from whorl.features.learning.harness.store import Harness, shared_ledgers
from whorl.lab import splits
from whorl.lab.config import Model, Study
from whorl.lab.evolve import gepa_adapter, proposer, result
from whorl.lab.evolve.budget import Allowance, Exhausted
from whorl.lab.evolve.options import Options
from whorl.lab.evolve.result import Difference, Evolved
from whorl.lab.evolve.search import Search
from whorl.lab.evolve.search_space import SearchSpace
from whorl.lab.results import significance
from whorl.lab.results.folder import ResultsFolder, locked
from whorl.lab.results.row import listed
from whorl.lab.rollouts import ab_test, progress, side_by_side
from whorl.lab.rollouts.runner import Lab
from whorl.lab.splits import Splits
from whorl.lab.tasks.task import digest_of

_ROLLOUTS_FOR_A_TASK = 6
"""The default budget."""


def planned(study: Study, options: Options, out: Path) -> tuple[Splits, Allowance]:
    """Raises `UsageError`, and calls no model."""
    gepa_adapter.require()
    side_by_side.require_whorl(study)
    parts = splits.divide(study, out, ("train", "validation", "test"))
    repeats, batch = study.config.run.repeats, min(options.batch, len(parts.train))
    kept_back = 2 * len(parts.test) * repeats
    if (least := kept_back + 2 * (len(parts.validation) + batch) * repeats) > (options.rollouts or least):
        raise UsageError(
            f"{study.path}: evolve.rollouts is {options.rollouts:,}, "
            f"and trying and testing one change takes {least:,}."
        )
    rollouts = options.rollouts or _ROLLOUTS_FOR_A_TASK * len(study.tasks) * repeats
    return parts, Allowance(replace(options, batch=batch), rollouts, kept_back)


async def run(lab: Lab, study: Study, options: Options, out: Path) -> Evolved:
    """It writes nothing outside `out`. Any change but a budget's begins a new round there."""
    study = study.with_harness(study.config.agent.harness or "project")
    parts, budget = planned(study, options, out)
    start = flattened.decode(lab.starting_harness(study))
    genome = SearchSpace(flattened.of(start.ledgers, lab.host.clock.now()), options, _ids_in_use(lab))
    study, reflector = await lab.checked(study), await _reflector(lab, study, options)
    if options.cost and not lab.host.catalog(lab.env).is_priced(study.config.model.id):
        raise UsageError(f"evolve.cost cannot be kept with {study.config.model.id}, whose price is unknown.")
    with locked(out):
        await lab.warm_up(study)
        splits.remember(parts, out)
        shape = replace(options, rollouts=None, tokens=None, cost=None, capture=False, new_tasks=1)
        placed = [[each.marks for each in part] for part in (parts.train, parts.validation, parts.test)]
        same = (
            lab.conditions(study),
            study.config.run.repeats,
            flattened.encode(genome.start),
            shape,
            placed,
        )
        (folder := out / f"round-{digest_of(*same)}").mkdir(exist_ok=True)
        _announce(parts, budget, folder)
        async with proposer.opened(lab, study, genome, reflector, folder / "reflection", out) as opened:
            with progress.bar() as on_row:
                search = Search(lab, study, parts, genome, opened, budget, folder, on_row)
                try:
                    await gepa_adapter.drive(
                        search, parts.train, parts.validation, budget.options.batch, options.seed
                    )
                    stopped_by = "having nothing more to try"
                except Exhausted as limit:
                    stopped_by = f"the limit on {limit}"
        evolved = await _conclude(
            lab, study, parts, genome, search, folder, stopped_by, flattened.learned_from(start)
        )
        result.save(evolved, out)
        return evolved


def _ids_in_use(lab: Lab) -> set[str]:
    live = Harness(shared_ledgers(lab.host.home.harness, project_root(Path.cwd())), lab.host.clock).refresh()
    return {lesson.id for ledger in live.ledgers for lesson in ledger.entries()}


async def _reflector(lab: Lab, study: Study, options: Options) -> Model:
    given = Model(options.model, options.thinking) if options.model else study.config.model
    limits = replace(study.config.limits, cost=options.cost)
    checked = await lab.checked(replace(study, config=replace(study.config, model=given, limits=limits)))
    return replace(checked.config.model, thinking=options.thinking or checked.config.model.thinking)


def _announce(parts: Splits, budget: Allowance, folder: Path) -> None:
    lines = [
        f"{count(len(parts.train), 'task')} to learn from, {len(parts.validation):,} to choose by and "
        f"{len(parts.test):,} for the test; at most {budget.rollouts:,} rollouts, in {folder}",
        *[f"The test can only be inconclusive: it takes {significance.FEWEST} tasks."]
        * (len(parts.test) < significance.FEWEST),
    ]
    print(inert("\n".join(lines)), file=sys.stderr)


async def _conclude(
    lab: Lab,
    study: Study,
    parts: Splits,
    genome: SearchSpace,
    search: Search,
    folder: Path,
    stopped_by: str,
    inherited: set[str],
) -> Evolved:
    """`inherited` are the marks of the tasks that the starting harness was learned from."""
    (score, best), out = search.best, folder.parent
    arms = {"before": genome.start, "after": genome.edition(best)}
    marks = tuple(mark for each in (*parts.train, *parts.validation) for mark in each.marks)
    for name, edition in arms.items():
        learned = tuple(sorted({*inherited, *marks * (name == "after")}))
        files.replace(folder / f"{name}.jsonl", flattened.encode(edition, learned), 0o644)
    test, changed = None, flattened.differing(*arms.values())
    if changed:
        place = folder / f"test-{digest_of(flattened.encode(arms['after']))}"
        test = await ab_test.run(lab, study, arms, parts.test, place, out)
        for row in (row for name in arms for row in ResultsFolder(place / name).rows()):
            search.spent.add(row)
    return Evolved(
        project=str(project_root(Path.cwd())),
        model=study.config.model.id,
        model_version=listed(search.model_versions),
        harnesses=tuple(digest_of(flattened.encode(each)) for each in arms.values()),
        round=str(folder),
        splits={name: [each.id for each in getattr(parts, name)] for name in parts.__struct_fields__},
        digests=[each.digest for each in study.tasks],
        learned_from=tuple(sorted({*inherited, *marks})),
        candidates=len(search.scores) - 1,
        validation=(next(iter(search.scores.values()))[0], score),
        stopped_by=stopped_by,
        spent=search.spent,
        changes=[Difference(genome.start.get(key), arms["after"][key]) for key in changed],
        test=test,
        tests_run=len(list(out.glob("round-*/test-*"))),
    )

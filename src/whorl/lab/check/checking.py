"""Running a check, and keeping and acting on its verdict."""

import re
from pathlib import Path
from typing import Any

from msgspec import to_builtins

from whorl.core.errors import UsageError, suggest
from whorl.core.text import count
from whorl.features.learning.harness import flattened, formatting
from whorl.features.learning.harness.edit_requests import EditRequest, fields_of
from whorl.features.learning.harness.flattened import FlatHarness
from whorl.features.learning.harness.records import GAINS, USER, Action, Outcome, Result
from whorl.features.learning.harness.store import PastEdit
from whorl.features.learning.harness.user_actions import Answer
from whorl.lab.check import source_tasks
from whorl.lab.check.subject import Subject
from whorl.lab.config import Study
from whorl.lab.results.significance import FEWEST, Significance, judge
from whorl.lab.rollouts import ab_test, side_by_side
from whorl.lab.rollouts.ab_test import AbResult
from whorl.lab.rollouts.progress import say
from whorl.lab.rollouts.runner import Lab
from whorl.lab.tasks import related
from whorl.lab.tasks.task import digest_of

_MOST_LISTED = 20


async def run(
    lab: Lab,
    study: Study,
    subject: Subject,
    sessions: Path,
    out: Path | None,
    exclude: list[str],
    apply: bool,
) -> Answer:
    """Check `subject` on the tasks that it did not come from. The harness is only written at the end."""
    side_by_side.require_whorl(study)
    start = None
    if study.config.agent.harness:
        start = flattened.of(flattened.decode(lab.starting_harness(study)).ledgers, lab.host.clock.now())
    without, within = subject.without_and_with(start)
    state_before = subject.state()
    left_out = source_tasks.among(study.tasks, subject.evidence, sessions)
    for pattern in exclude:
        matching = related.matching(study.tasks, pattern)
        if not matching:
            hint = suggest(pattern, [task.id for task in study.tasks])
            raise UsageError(f"--exclude: there is no task {pattern!r}.{hint}")
        left_out |= {task.id: "you excluded it" for task in matching}
    tasks = [task for task in study.tasks if task.id not in left_out]
    data: dict[str, Any] = {"subject": subject.name, "verdict": "inconclusive", "left_out": left_out}
    data["applied"] = []
    notes = [f"Left out {name}: {why}." for name, why in left_out.items()][:_MOST_LISTED]
    if len(left_out) > _MOST_LISTED:
        notes.append(f"Left out {len(left_out) - _MOST_LISTED:,} more.")
    if not tasks:
        test = judge(())
        figures = {"tasks": 0, "loaded": False, "used": False, "notes": notes} | _test_figures(test)
        return Answer(data | figures, "\n".join((f"{subject.name}: inconclusive", test.advice, *notes)))
    study = await lab.checked(study)
    await lab.warm_up(study)
    sides = {"without": without, "with": within}
    harnesses = map(flattened.encode, sides.values())
    digest = digest_of(lab.conditions(study), *harnesses, *(task.marks for task in tasks))
    label = re.sub(r"[^\w-]", "_", subject.name.rpartition("/")[2])[:40]
    folder = (out or lab.host.home.lab / f"check-{label}-{digest}").resolve()
    say(f"Rollouts go to {folder}")
    result = await ab_test.run(lab, study, sides, tasks, folder, hidden=folder)
    if subject.state() == state_before:
        _store_verdict(subject, result)
        made, more_notes = _act_on_verdict(subject, result.verdict, without, apply)
        data["applied"] = list(map(formatting.edit, made))
        notes += more_notes
    else:
        notes.append("It was edited during the check, so the verdict was neither stored nor applied.")
    text = "\n".join((f"{subject.name}: {result.verdict}", result.text(), *notes))
    return Answer(data | _figures(result) | {"notes": notes + result.comparison.notes}, text)


def _figures(result: AbResult) -> dict[str, Any]:
    """Return the result as one flat object, for scripts."""
    data = to_builtins(result)
    data = data.pop("comparison") | data
    del data["test"]
    renamed = {"first": "without", "second": "with"}
    return {
        **{renamed.get(name, name): value for name, value in data.items()},
        **_test_figures(result.comparison.test),
        "loaded": result.was_loaded,
        "used": any(use.used for use in result.entries.values()),
    }


def _test_figures(test: Significance) -> dict[str, Any]:
    return {"p": test.p, "tasks_needed": test.tasks_needed, "advice": test.advice}


def _store_verdict(subject: Subject, result: AbResult) -> None:
    """Store the verdict with each entry. A test that could show nothing replaces no conclusive verdict."""
    harness = subject.harness
    comparison = result.comparison
    is_undecided = comparison.unscored and result.verdict == "inconclusive"
    could_show = (comparison.clusters or 0) >= FEWEST and not is_undecided
    requests = []
    for ledger, tested in subject.entries:
        lesson = ledger.entry(tested.key) or tested
        verdict = result.verdict_on(lesson, subject.name)
        was_tested = could_show and verdict.loaded
        if verdict != lesson.verdict and (was_tested or lesson.result in (None, "inconclusive")):
            fields = {"verdict": to_builtins(verdict)}
            requests.append(EditRequest("check", lesson.kind, ledger.name, lesson.id, fields, lesson.version))
    text = (
        f"Checked on {count(comparison.tasks, 'task')}: {result.verdict}, "
        f"{comparison.difference.text('+.3f')}, p = {comparison.test.p:.2g}."
    )
    if requests:
        harness.commit(requests, USER, f"a check of {subject.name}", text)
    edited = {request.ledger for request in subject.undoing}
    for ledger in harness.ledgers:
        is_noted = any(noted.text == text for noted in ledger.index.outcomes.get(subject.name, ()))
        if not subject.is_entry and ledger.name in edited and not is_noted:
            harness.note(ledger, [Outcome(subject.name, round(harness.clock.now(), 3), "a check", text)])


def _promotions(subject: Subject, without: FlatHarness) -> tuple[list[EditRequest], list[str]]:
    """Return the edits that move entries to the scope that they await, and why any must stay."""
    harness = subject.harness
    wider_ledgers = [ledger for ledger in harness.ledgers if ledger.scope != "session"]
    shared = flattened.of(wider_ledgers, harness.clock.now())
    moves: dict[str, list[EditRequest]] = {}
    notes = []
    for ledger, tested in subject.entries:
        key = tested.key
        lesson = ledger.entry(key)
        if not (lesson and lesson.awaits) or key in moves:  # a fork has a copy
            continue
        wider = harness.ledger(lesson.awaits)
        existing = wider.entry(key)
        stays = f"{key} stays in its session"
        if lesson.result not in GAINS:
            notes.append(f"{stays}, since no rollout was given it.")
        elif key in flattened.differing(without, shared):
            notes.append(f"{stays}: this compared it with its own earlier text. Check the entry itself.")
        elif existing and (existing.pinned or existing.status == "quarantined"):
            notes.append(f"{stays}, since the {wider.scope} entry is pinned or in quarantine.")
        else:
            evidence = harness.history(f"{ledger.name}/{key}")[0].change.edit.evidence
            action: Action = "update" if existing else "create"
            moves[key] = [
                EditRequest("delete", lesson.kind, ledger.name, lesson.id),
                EditRequest(action, lesson.kind, wider.name, lesson.id, fields_of(lesson), evidence=evidence),
            ]
    return [request for move in moves.values() for request in move], notes


def _act_on_verdict(
    subject: Subject, verdict: Result, without: FlatHarness, apply: bool
) -> tuple[list[PastEdit], list[str]]:
    """Roll back what hurts, or promote what helps. Return the edits made, and what to tell the user."""
    requests, notes = _promotions(subject, without) if verdict in GAINS else ([], [])
    if verdict == "hurts":
        requests = subject.undoing
    if not requests:
        return [], ["There is nothing to apply."] if apply and not notes else notes
    if not apply:
        effect = "rolls it back" if verdict == "hurts" else "moves it to the scope that it awaits"
        return [], [*notes, f"The same command with --apply {effect}, and runs nothing again."]
    made = subject.harness.commit(requests, USER, f"a check of {subject.name}: {verdict}")
    undo = f"To take this back: whorl harness rollback {made[0].refinement.id}"
    return made, [*notes, *(formatting.headline(past.change) for past in made), undo]

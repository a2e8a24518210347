"""Running a check, and keeping and acting on its verdict."""

import re
import sys
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from msgspec import to_builtins
from msgspec.structs import replace

from whorl.core.errors import UsageError, suggest
from whorl.core.text import count, inert
from whorl.features.learning.harness import flattened, formatting
from whorl.features.learning.harness.edit_requests import EditRequest, fields_of
from whorl.features.learning.harness.flattened import FlatHarness
from whorl.features.learning.harness.records import USER, Outcome
from whorl.features.learning.harness.store import PastEdit
from whorl.features.learning.harness.user_actions import Answer
from whorl.lab.check import source_tasks
from whorl.lab.check.subject import Subject
from whorl.lab.config import Study
from whorl.lab.results import significance
from whorl.lab.rollouts import ab_test, side_by_side
from whorl.lab.rollouts.ab_test import AbResult
from whorl.lab.rollouts.runner import Lab
from whorl.lab.tasks.task import digest_of


async def run(
    lab: Lab,
    study: Study,
    subject: Subject,
    sessions: Path,
    out: Path | None,
    excluded: Sequence[str],
    apply: bool,
) -> Answer:
    """The live harness is not written until every rollout is done."""
    side_by_side.require_whorl(study)
    given = lab.starting_edition(study) if study.config.agent.harness else None
    (without, within), tested = subject.editions(given), subject.state()
    left_out = source_tasks.among(study.tasks, subject.evidence, sessions) | _named(study, excluded)
    tasks = [each for each in study.tasks if each.id not in left_out]
    data: dict[str, Any] = {"subject": subject.name, "verdict": "inconclusive", "left_out": left_out}
    data["applied"] = []
    notes = [f"Left out {name}: {why}." for name, why in list(left_out.items())[:20]]
    notes += [f"Left out {len(left_out) - 20:,} more."] * (len(left_out) > 20)
    if not tasks:
        test = significance.judge(())
        lines = (f"{subject.name}: inconclusive", test.advice, *notes)
        data |= {"tasks": 0, "loaded": False, "used": False, "notes": notes} | _told(test)
        return Answer(data, "\n".join(lines))
    if len(tasks) < significance.FEWEST:
        warning = f"{count(len(tasks), 'task')} can only be inconclusive: it takes {significance.FEWEST}."
        print(warning, file=sys.stderr)
    study = await lab.ready(study)
    arms = {"without": without, "with": within}
    same = digest_of(lab.conditions(study), *map(flattened.encode, arms.values()), *(e.marks for e in tasks))
    label = re.sub(r"[^\w-]", "_", subject.name.rpartition("/")[2])[:40]
    folder = (out or lab.host.home.lab / f"check-{label}-{same}").resolve()
    print(inert(f"Rollouts go to {folder}"), file=sys.stderr)
    found = await ab_test.run(lab, study, arms, tasks, folder)
    if subject.state() == tested:
        _record(subject, found)
        made, more = _follow_up(subject, found, without, apply)
        data["applied"] = list(map(formatting.edit, made))
        notes += more
    else:
        notes.append("It was edited during the check, so the verdict was neither stored nor applied.")
    return Answer(
        data | _figures(found) | {"notes": notes},
        "\n".join((f"{subject.name}: {found.verdict}", found.text(), *notes)),
    )


def _named(study: Study, patterns: Sequence[str]) -> dict[str, str]:
    names, found = [each.id for each in study.tasks], dict[str, str]()
    for pattern in patterns:
        if not (matching := [name for name in names if name == pattern or fnmatchcase(name, pattern)]):
            raise UsageError(f"--exclude: there is no task {pattern!r}.{suggest(pattern, names)}")
        found |= dict.fromkeys(matching, "you excluded it")
    return found


def _figures(found: AbResult) -> dict[str, Any]:
    """Flat, for scripts."""
    data = to_builtins(found)
    data |= data.pop("comparison")
    del data["test"]
    return {
        **{{"first": "without", "second": "with"}.get(name, name): value for name, value in data.items()},
        **_told(found.comparison.test),
        "loaded": found.was_loaded,
        "used": any(each.used for each in found.entries.values()),
    }


def _told(test: significance.Significance) -> dict[str, Any]:
    return {"p": test.p, "tasks_needed": test.tasks_needed, "advice": test.advice}


def _record(subject: Subject, found: AbResult) -> None:
    harness, comparison, wishes = subject.harness, found.comparison, list[EditRequest]()
    for ledger, tested in subject.entries:
        lesson = ledger.entry(tested.key) or tested
        verdict = found.on(lesson, subject.name)
        was_tested = comparison.tasks >= significance.FEWEST and verdict.loaded
        if verdict != lesson.verdict and (was_tested or lesson.result not in ("helps", "hurts")):
            fields = {"verdict": to_builtins(verdict)}
            wishes.append(EditRequest("check", lesson.kind, ledger.name, lesson.id, fields, lesson.version))
    text = (
        f"Checked on {count(comparison.tasks, 'task')}: {found.verdict}, "
        f"{comparison.difference.text('+.3f')}, p = {comparison.test.p:.2g}."
    )
    if wishes:
        harness.commit(wishes, USER, f"a check of {subject.name}", text)
    for ledger in (each for each in harness.ledgers if not subject.is_entry and each.name in subject.homes):
        if all(each.text != text for each in ledger.index.outcomes.get(subject.name, ())):
            harness.note(ledger, [Outcome(subject.name, round(harness.clock.now(), 3), "a check", text)])


def _arrivals(subject: Subject, without: FlatHarness) -> tuple[list[EditRequest], list[str]]:
    """The moves of entries that await a scope, and why any must stay."""
    harness, wishes, notes, moved = subject.harness, list[EditRequest](), list[str](), set[str]()
    shared = flattened.of((each for each in harness.ledgers if each.scope != "session"), harness.clock.now())
    for ledger, tested in subject.entries:
        if not ((lesson := ledger.entry(key := tested.key)) and lesson.awaits) or key in moved:
            continue
        there = (wider := harness.ledger(lesson.awaits)).entry(key)
        stays = f"{key} stays in its session"
        if lesson.result != "helps":
            notes.append(f"{stays}, since no rollout was given it.")
        elif key in flattened.differing(without, shared):
            notes.append(f"{stays}: this compared it with its own earlier text. Check the entry itself.")
        elif there and (there.pinned or there.status == "quarantined"):
            notes.append(f"{stays}, since the {wider.scope} entry is pinned or in quarantine.")
        else:
            moved.add(key)  # a fork has a copy
            evidence = harness.history(f"{ledger.name}/{key}")[0].change.edit.evidence
            arrival = EditRequest(
                "create", lesson.kind, wider.name, lesson.id, fields_of(lesson), evidence=evidence
            )
            wishes.append(EditRequest("delete", lesson.kind, ledger.name, lesson.id))
            wishes.append(replace(arrival, action="update") if there else arrival)
    return wishes, notes


def _follow_up(
    subject: Subject, found: AbResult, without: FlatHarness, apply: bool
) -> tuple[list[PastEdit], list[str]]:
    """The edits that were made, and what to tell the user."""
    wishes, notes = _arrivals(subject, without) if found.verdict == "helps" else ([], [])
    wishes = subject.undoing if found.verdict == "hurts" else wishes
    if not wishes:
        return [], notes or ["There is nothing to apply."] * apply
    if not apply:
        effect = "rolls it back" if found.verdict == "hurts" else "moves it to the scope that it awaits"
        return [], [*notes, f"The same command with --apply {effect}, and runs nothing again."]
    made = subject.harness.commit(wishes, USER, f"a check that found that {subject.name} {found.verdict}")
    undo = f"To take this back: whorl harness rollback {made[0].refinement.id}"
    return made, [*notes, *(formatting.headline(each.change) for each in made), undo]

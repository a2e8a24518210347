"""What an evolution ends with, and taking it into the user's harness."""

from pathlib import Path
from typing import Literal

from msgspec import Struct, to_builtins

from whorl.core import jsonfile, settings
from whorl.core.clock import Clock
from whorl.core.errors import UsageError
from whorl.core.home import Home
from whorl.core.text import count, listed
from whorl.features.learning.harness import formatting
from whorl.features.learning.harness.edit_requests import EditRequest, fields_of, new_id
from whorl.features.learning.harness.records import DAY, GAINS, USER, Action, Evidence, HarnessEntry
from whorl.features.learning.harness.store import Harness, shared_ledgers
from whorl.features.learning.harness.user_actions import Answer
from whorl.features.learning.model_edits import is_warning
from whorl.lab import config
from whorl.lab.evolve.budget import Spent
from whorl.lab.results.summary import cost_text
from whorl.lab.rollouts.ab_test import AbResult


class Difference(Struct, frozen=True):
    before: HarnessEntry | None
    after: HarnessEntry


class Evolved(Struct, frozen=True, kw_only=True):
    """The result of an evolution, as result.json stores it."""

    version: int = 1
    project: str
    model: str
    model_version: str = ""
    harnesses: tuple[str, ...] = ()
    """The versions of the starting harness, and of the best."""
    round: str
    """The folder of its rollouts, which has the two harnesses as before.jsonl and after.jsonl."""
    splits: dict[str, list[str]]
    digests: list[str]
    """The digests of all the tasks."""
    learned_from: tuple[str, ...]
    candidates: int
    """How many were scored on the validation split, besides the starting harness."""
    validation: tuple[float, float]
    stopped_by: str
    spent: Spent
    changes: list[Difference]
    test: AbResult | None
    tests_run: int
    """How many harnesses have been put to the test split of this folder, this one among them."""

    def text(self) -> str:
        spent = self.spent
        lines = [
            *(f"{edit.after.key}\n{formatting.between(edit.before, edit.after)}\n" for edit in self.changes),
            f"Spent: {count(spent.rollouts, 'rollout')}, {count(spent.reflections, 'reflection')}, "
            f"{spent.tokens:,} tokens, {cost_text(spent.cost)}. Stopped by {self.stopped_by}.",
            f"Validation, which chose among {count(self.candidates, 'candidate')}: "
            "{:.3f} to {:.3f}.".format(*self.validation),
        ]
        if self.test is None:
            lines.append("None beat the starting harness, so the test split was not used.")
        else:
            lines += [f"Test split: {self.test.verdict}", self.test.text()]
            if self.tests_run > 1:
                met = f"{self.tests_run} harnesses have now met this test split"
                lines.append(f"{met}, so the best of them is flattered.")
        return "\n".join((*lines, f"Results: {Path(self.round).parent}"))


def read(folder: Path) -> Evolved | None:
    path = folder / "result.json"
    found = jsonfile.read_object(path)
    return jsonfile.convert(found, Evolved, str(path)) if found else None


def change_since(evolved: Evolved, path: Path) -> str:
    """Say how the test tasks of the configuration at `path` differ from those that gave the verdict."""
    try:
        study = config.load(path, drawn=[name for names in evolved.splits.values() for name in names])
    except UsageError as error:
        return f"Its tasks cannot be read: {error}"
    digests = {task.id: task.digest for task in study.tasks}
    tested = set(evolved.digests)
    changed = [name for name in evolved.splits["test"] if digests.get(name) not in tested]
    return f"These test tasks have changed or gone: {listed(changed[:5], len(changed))}." if changed else ""


def accept(
    evolved: Evolved,
    home: Home,
    scope: Literal["project", "global"],
    clock: Clock,
    changed: str = "",
    force: bool = False,
) -> Answer:
    """Write the changes to the user's harness as one refinement. Project scope copies a global entry.

    `changed` says why the verdict no longer holds, if it does not. With `force`, it is then not stored.
    """
    test = evolved.test
    if test is None:
        raise UsageError("That evolution found nothing better, so there is nothing to accept.")
    if test.verdict == "hurts" and not force:
        raise UsageError("The test split's verdict is: hurts. To accept it even so, add --force.")
    if changed and not force:
        advice = "Run the evolution again, or add --force to accept it with no verdict."
        raise UsageError(f"The verdict no longer holds. {changed} {advice}")
    has_passed = test.verdict in GAINS and not changed
    project = Path(evolved.project)
    chosen = settings.load(home, project, {})
    if chosen.require_check and not has_passed:
        verdict = "out of date" if changed else test.verdict
        raise UsageError(f"requireCheck is on, and the test split's verdict is: {verdict}.")
    harness = Harness(shared_ledgers(home.harness, project), clock).refresh()
    name = new_id("r")
    requests = []
    for change in evolved.changes:
        before, after = change.before, change.after
        live = harness.usable(after.key)
        if live and live.entry.fingerprint == after.fingerprint:
            continue
        if _has_changed(harness, before, after.key):
            raise UsageError(f"{after.key} has changed since the evolution began. Run it again.")
        ledger = live.ledger if live and live.ledger.scope == "project" else harness.ledger(scope)
        old = ledger.entry(after.key)
        if old and old.status != "active":
            raise UsageError(f"{ledger.name}/{after.key} is {old.status}. Release or delete it first.")
        lapses = not has_passed and is_warning(after.kind, after.content, after.about_user)
        fields = fields_of(after) | {
            "verdict": None if changed else to_builtins(test.verdict_on(after, name)),
            "expires": round(clock.now() + chosen.negative_lesson_days * DAY) if lapses else None,
        }
        evidence = Evidence(text=evolved.round, tasks=evolved.learned_from)
        action: Action = "update" if old else "create"
        base = old.version if old else 0
        edit = EditRequest(action, after.kind, ledger.name, after.id, fields, base, evidence=evidence)
        requests.append(edit)
    if not requests:
        return Answer([], "The harness has these changes already.")
    tasks = count(test.comparison.tasks, "held-out task")
    summary = f"On {tasks} and {evolved.model}: {test.comparison.difference.text('+.3f')}."
    made = harness.commit(requests, USER, "an evolution", changed or summary, name)
    lines = [formatting.headline(past.change) for past in made]
    lines.append(f"To take this back: whorl harness rollback {name}")
    return Answer(list(map(formatting.edit, made)), "\n".join(lines))


def _has_changed(harness: Harness, before: HarnessEntry | None, key: str) -> bool:
    """Whether the user's entry has been edited, pinned or deleted since it was `before`."""
    if live := harness.usable(key):
        now = live.entry
        return now.pinned or not before or (now.fingerprint, now.check) != (before.fingerprint, before.check)
    # An entry that the user never had came from `agent.harness`, and was not deleted.
    had = (past.change.edit.after for past in harness.history(key))
    return any(before and lesson and lesson.fingerprint == before.fingerprint for lesson in had)

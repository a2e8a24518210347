"""Writing the findings to the project's harness: verdicts, retired lessons and new ones."""

from collections.abc import Iterator

from msgspec import to_builtins

from whorl.features.learning.harness import formatting
from whorl.features.learning.harness.edit_requests import EditRequest, fields_of, new_id
from whorl.features.learning.harness.records import GAINS, USER, Action, Evidence, HarnessEntry
from whorl.features.learning.harness.store import Harness
from whorl.lab.improve.report import Finding, Report
from whorl.lab.rollouts.ab_test import AbResult

_TRIGGER = "whorl improve"
_HURTS = "it was measured, and hurts"
_UNPROVEN = "it has not been shown to help"


def apply(report: Report, harness: Harness, evidence: Evidence) -> None:
    """Store the verdicts, then make the changes as one refinement, and note them in the report."""
    name = new_id("r")
    ledger = harness.refresh().ledger("project").name
    measured = [(finding, result) for finding in report.findings if (result := _result(finding))]
    lessons = [(finding, result) for finding, result in measured if finding.kind == "lesson"]
    if verdicts := [edit for finding, result in lessons for edit in _verdict(finding, result, harness)]:
        harness.commit(verdicts, USER, _TRIGGER, f"Measured with {report.model}.")
    requests = [edit for finding, _ in lessons for edit in _retirement(finding, harness.refresh())]
    for finding, result in measured:
        if finding.kind == "proposal":
            requests += _additions(finding, result, harness, evidence, name)
    if not requests:
        return
    harness.commit(requests, USER, _TRIGGER, f"Measured with {report.model}.", name)
    report.refinement = name
    changed = {f"{request.kind}/{request.id}": request for request in requests if request.ledger == ledger}
    report.diff = "\n".join(
        _diff(lesson, changed[lesson.key])
        for finding in report.findings
        for lesson in finding.lessons
        if lesson.key in changed
    )


def why_it_stays(lesson: HarnessEntry, harness: Harness) -> str:
    """Return why a lesson may not be retired even if it hurts, or nothing."""
    if lesson.pinned:
        return "you pinned it"
    versions = (edit.after for edit in harness.ledger("project").edits() if edit.after)
    was_retired = any(old.reason == _HURTS and old.fingerprint == lesson.fingerprint for old in versions)
    return "it was put back after an earlier run retired it" if was_retired else ""


def settled_keys(harness: Harness) -> set[str]:
    """Return the keys that no new lesson may take: all that the project has had, but untouched proposals.

    So a lesson that was edited, dropped or rolled back stays that way, though it is proposed again.
    """
    seen, settled = set(), set()
    for edit in harness.ledger("project").edits():
        if edit.key in seen or not (edit.after and edit.after.reason == _UNPROVEN):
            settled.add(edit.key)
        seen.add(edit.key)
    return settled


def _result(finding: Finding) -> AbResult | None:
    return finding.measurement.result if finding.measurement else None


def _live(lesson: HarnessEntry, harness: Harness) -> HarnessEntry | None:
    """Return the project's entry, unless it has been changed since it was measured."""
    live = harness.ledger("project").entry(lesson.key)
    return live if live and live.status == "active" and live.fingerprint == lesson.fingerprint else None


def _verdict(finding: Finding, result: AbResult, harness: Harness) -> Iterator[EditRequest]:
    """Yield the edit that stores a lesson's verdict. An inconclusive one replaces no other."""
    live = _live(finding.lessons[0], harness)
    if not live:
        finding.note = "It was edited meanwhile, so it is left as it is."
        return
    verdict = result.verdict_on(live, live.key)
    if verdict != live.verdict and (
        verdict.result != "inconclusive" or live.result in (None, "inconclusive")
    ):
        fields = {"verdict": to_builtins(verdict)}
        yield EditRequest("check", live.kind, harness.ledger("project").name, live.id, fields, live.version)


def _retirement(finding: Finding, harness: Harness) -> Iterator[EditRequest]:
    live = _live(finding.lessons[0], harness)
    if not live or finding.verdict != "hurts":
        return
    if why := why_it_stays(live, harness):
        finding.note = f"It stays, as {why}. To remove it: whorl harness delete project/{live.key}"
        return
    finding.note = "It is retired."
    fields = {"status": "archived", "reason": _HURTS}
    yield EditRequest("archive", live.kind, harness.ledger("project").name, live.id, fields, live.version)


def _additions(
    finding: Finding, result: AbResult, harness: Harness, evidence: Evidence, name: str
) -> Iterator[EditRequest]:
    """Yield the edits that add new lessons. Unless they were shown to be a gain, they are added archived."""
    if finding.verdict == "hurts":
        finding.note = "They are dropped."
        return
    is_gain = finding.verdict in GAINS
    finding.note = "They are added." if is_gain else "To use one even so: whorl harness release ID"
    ledger = harness.ledger("project")
    settled = settled_keys(harness)
    for lesson in finding.lessons:
        old = ledger.entry(lesson.key)
        if lesson.key in settled or (old and not is_gain):
            continue
        fields = fields_of(lesson) | {"verdict": to_builtins(result.verdict_on(lesson, name))}
        fields |= {} if is_gain else {"status": "archived", "reason": _UNPROVEN}
        base = old.version if old else 0
        action: Action = "update" if old else "create"
        yield EditRequest(action, lesson.kind, ledger.name, lesson.id, fields, base, evidence=evidence)


def _diff(lesson: HarnessEntry, request: EditRequest) -> str:
    if request.action == "archive":
        return f"{lesson.key}, retired\n{formatting.between(lesson, None)}"
    is_archived = (request.fields or {}).get("status") == "archived"
    return f"{lesson.key}, {'only proposed' if is_archived else 'added'}\n{formatting.between(None, lesson)}"

"""The checks that every edit by a model goes through, whether a cell or a refinement proposes it."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from whorl.agent import schemas
from whorl.agent.agent import Agent
from whorl.core.errors import OverBudget, UsageError
from whorl.core.messages import Text, UserMessage, text_of
from whorl.core.secrets.marker import MARKER
from whorl.core.text import clip, encodable
from whorl.features.learning import exchanges
from whorl.features.learning.agent_harness import harness_of
from whorl.features.learning.exchanges import Exchanges
from whorl.features.learning.harness import screening, usage
from whorl.features.learning.harness.edit_requests import Change, EditRequest, fields_of
from whorl.features.learning.harness.records import DAY, GAINS, Action, Evidence, HarnessEntry, Kind, Scope
from whorl.features.learning.harness.store import Harness, PastEdit
from whorl.kernel.zygote import KernelError
from whorl.models.request import Request

_CHECK_SKILL = "whorl.features.learning.in_kernel.skills:check"
_TIME_TO_CHECK = 120


class _Conflict(Struct):
    entry: int
    why: str = ""


class _Review(Struct):
    conflicts: list[_Conflict]


def prompt(name: str) -> str:
    return (Path(__file__).parent / "prompts" / f"{name}.md").read_text("utf-8").strip()


def author(agent: Agent, how: str = "agent") -> str:
    return f"{how} {agent.log.header.id} ({agent.calls.model})"


def evidence(agent: Agent, first: int, last: int, cited: Sequence[int] = (), text: str = "") -> Evidence:
    root = agent.root.log
    text = clean(agent, text)
    return Evidence(agent.log.header.id, first, last, tuple(cited), text, root.header.id, root.head)


def clean(agent: Agent, text: str) -> str:
    """Return a text with its keys masked, in a form that can be stored."""
    return agent.secrets.mask_strictly(encodable(text))


def announce(agent: Agent, made: Sequence[PastEdit]) -> None:
    """Tell the user of each entry that went into quarantine, or that waits for a check."""
    for ledger, _, edit in (past.change for past in made):
        entry = edit.after
        if entry and entry.status == "quarantined":
            agent.say(
                f"Quarantined the {ledger.scope} {entry.kind} {entry.id}, as {entry.reason}. "
                f"To read or release it: whorl harness show|release {entry.id}"
            )
        elif entry and entry.awaits:
            agent.say(
                f"The {entry.kind} {entry.id} stays in this session until a check lets it into "
                f"{entry.awaits} scope: whorl harness check {ledger.name}/{entry.key} "
                "--eval CONFIG --apply"
            )


def record_sources(agent: Agent, made: Sequence[PastEdit]) -> None:
    """Record the work that each new text came from, so that its run counts neither for nor against it."""
    changes = [past.change for past in made]
    known = {change.before.fingerprint for change in changes if change.before}
    for edit in (change.edit for change in changes):
        if edit.after and edit.after.fingerprint not in known:
            work = edit.evidence
            span = (work.first, work.last) if work.session == work.root else (work.moment, work.moment)
            source = usage.Source(edit.after.fingerprint, work.root, *span)
            line = usage.Line(round(agent.clock.now(), 3), work.root, source=source)
            usage.record_for_hints(harness_of(agent), line)


async def quarantine(agent: Agent, requests: Sequence[EditRequest]) -> None:
    """Commit the requests that a violation has led to, and tell the user."""
    announce(agent, await asyncio.to_thread(harness_of(agent).commit, requests, "whorl", "a violation"))


def violation_in(agent: Agent, source: Evidence) -> str:
    """Return the reason for quarantine if the work in `source` had a violation, or else ""."""
    own = agent.log.fold(Exchanges)
    spans = [(cited, cited) for cited in source.cited] or [(source.first, source.last)]
    found = [own.violation_near(*span) for span in spans]
    if agent.parent:  # the root's log has the whole tree's violations, so a sibling's count too
        found.append(agent.root.log.fold(Exchanges).violation_near(source.moment, source.moment))
    return next((exchanges.reason(violation) for violation in found if violation), "")


def requests_to_change(
    agent: Agent, kind: Kind, name: str, fields: dict[str, Any] | None, scope: Scope | None
) -> list[EditRequest]:
    """Return requests that update an entry, or with no `fields` delete it. Another scope moves it there."""
    harness = harness_of(agent)
    found = harness.find(name, kind)
    if not found:
        raise harness.missing(name, kind)
    ledger, entry = next((match for match in found if match.ledger.scope == scope), found[0])
    if ledger is not harness.ledger(ledger.scope):
        raise UsageError(f"The {kind} {name!r} is an ancestor's. Create one with that id to take its place.")
    if fields is None:
        if scope not in (None, ledger.scope):
            raise UsageError(f"The {kind} {name!r} is in {ledger.scope} scope, and not in {scope}.")
        return [EditRequest("delete", kind, ledger.name, entry.id)]
    fields = {"status": "active", "reason": ""} | fields
    if entry.limits and isinstance(fields.get("limits"), dict):
        fields["limits"] = msgspec.to_builtins(entry.limits) | fields["limits"]
    if scope == "session":
        fields["awaits"] = None
    if scope is None or scope == ledger.scope:
        return [EditRequest("update", kind, ledger.name, entry.id, fields)]
    moved = EditRequest("create", kind, harness.ledger(scope).name, entry.id, fields_of(entry) | fields)
    return [EditRequest("delete", kind, ledger.name, entry.id), moved]


async def screen(agent: Agent, requests: Sequence[EditRequest]) -> list[EditRequest]:
    """Return the requests with keys masked, warnings set to expire, and `hold` set on any for quarantine.

    Raises `UsageError` if one is malformed, or is a skill that fails its check.
    """
    own = harness_of(agent).ledger("session").name
    if agent.is_in_attempt and any(request.ledger != own for request in requests):
        raise UsageError("An attempt saves only in session scope, and that is kept only if it wins.")
    screened = await asyncio.to_thread(_screen_text, agent, requests)
    changes = await asyncio.to_thread(harness_of(agent).draft, screened)
    entries = [change.edit.after for change in changes]
    passed = {place: entry for place, entry in enumerate(entries) if entry and not screened[place].hold}
    if passed and agent.settings.rules:
        for place, why in (await _review(agent, passed)).items():
            screened[place] = replace(screened[place], hold=why)
            del passed[place]
    skills = {place: entry for place, entry in passed.items() if entry.code or entry.check}
    for place, skill in skills.items():
        await _check(agent, skill, list(skills.values()))
        screened[place] = replace(screened[place], id=skill.id)
    # A move into quarantine must not delete the original.
    held = {(request.kind, request.id) for request in screened if request.hold}
    return [kept for kept in screened if kept.fields is not None or (kept.kind, kept.id) not in held]


def _screen_text(agent: Agent, requests: Sequence[EditRequest]) -> list[EditRequest]:
    """Do the part of `screen` that needs neither a model nor a kernel. This blocks."""
    requests = [_cleaned(agent, request) for request in _keep_in_session(agent, requests)]
    screened = []
    for request, change in zip(requests, harness_of(agent).refresh().draft(requests), strict=True):
        entry = change.edit.after
        violation = violation_in(agent, request.evidence)
        if entry is None or request.fields is None:
            if violation and not any(other.fields and other.id == request.id for other in requests):
                raise UsageError(f"Only the user can remove {request.id!r} now: {violation}.")
            screened.append(request)
            continue
        text = entry.text
        hold = screening.denied(text, agent.settings.deny) or screening.injected(text) or violation
        if not hold and MARKER in clean(agent, text):
            hold = "it held a secret, which was left out"
        expiry = {} if request.action == "rollback" else {"expires": _expiry(agent, entry)}
        screened.append(replace(request, fields=request.fields | expiry, hold=hold))
    return screened


def _keep_in_session(agent: Agent, requests: Sequence[EditRequest]) -> list[EditRequest]:
    """Under `requireCheck`, redirect to the session each unchecked write to a wider scope. This blocks."""
    if not agent.settings.require_check:
        return list(requests)
    harness = harness_of(agent).refresh()
    session = harness.ledger("session")
    changes = harness.draft(requests)
    unchecked = {change.edit.id: change.edit.key for change in changes if _needs_check(harness, change)}
    put_off = set(unchecked.values())
    written_wider = {edit.key for ledger, _, edit in changes if ledger.scope != "session" and edit.after}
    redirected = set()
    kept = []
    for request, (ledger, before, edit) in zip(requests, changes, strict=True):
        removes_shared = ledger.scope != "session" and edit.key not in written_wider
        if edit.after and edit.id in unchecked:
            if request.action == "rollback":
                raise UsageError(f"Only the user can put the unchecked {edit.key} in {ledger.scope} scope.")
            waiting = session.entry(edit.key)
            updates_waiting = request.action == "update" and waiting and waiting.awaits
            fields = (request.fields or {}) if updates_waiting else fields_of(edit.after)
            fields = fields | {"awaits": ledger.scope}
            action: Action = "update" if waiting or edit.key in redirected else "create"
            redirected.add(edit.key)
            request = replace(request, action=action, id=edit.after.id, fields=fields, base=None)
            kept.append(replace(request, ledger=session.name))
        elif edit.after:
            kept.append(request)
        elif edit.key in put_off or (put_off and removes_shared):
            continue  # a move or a replacement that is put off removes nothing
        elif removes_shared and before and before.result in GAINS:
            raise UsageError(f"{edit.key} has been shown to help, so only the user can remove it.")
        else:
            kept.append(request)
    return kept


def _needs_check(harness: Harness, change: Change) -> bool:
    """Return whether a change would put unchecked text before sessions that do not have it already."""
    ledger = change.ledger
    entry = change.edit.after
    if ledger.scope == "session" or entry is None or entry.result in GAINS:
        return False
    shared = Harness([harness.ledger("project"), harness.ledger("global")], harness.clock)
    found = shared.usable(entry.key)
    if not found or found.entry.fingerprint != entry.fingerprint:
        return True
    if (found.ledger.scope, ledger.scope) == ("project", "global"):
        raise UsageError(
            f"{entry.key} can go to global scope once the user has found that it helps: "
            f"whorl harness check {found.reference} --eval CONFIG"
        )
    return False


def _cleaned(agent: Agent, request: EditRequest) -> EditRequest:
    notes = {name: clean(agent, getattr(request, name)) for name in ("cause", "effect", "check")}
    fields = request.fields and {
        name: clean(agent, value) if isinstance(value, str) else value
        for name, value in request.fields.items()
    }
    return replace(request, fields=fields, **notes)


def _expiry(agent: Agent, entry: HarnessEntry) -> float | None:
    if not is_warning(entry.kind, f"{entry.title}\n{entry.content}", entry.about_user):
        return None
    return round(agent.clock.now() + agent.settings.negative_lesson_days * DAY)


def is_warning(kind: Kind, text: str, about_user: bool) -> bool:
    return kind in ("prompt", "memory") and not about_user and screening.is_negative(text)


async def _review(agent: Agent, entries: dict[int, HarnessEntry]) -> dict[int, str]:
    """Have a model say which entries conflict with a rule, and why. With no verdict, all are refused."""
    rules = "\n".join(f"- {rule}" for rule in agent.settings.rules)
    texts = [{"entry": number, "text": entry.text} for number, entry in enumerate(entries.values(), 1)]
    shown = msgspec.json.encode(texts)
    message = UserMessage((Text(f"The user's rules:\n{rules}\n\nThe entries:\n{shown.decode()}"),))
    try:
        response = await agent.calls.aside(Request((message,), prompt("review"), purpose="refine"))
        if response.fault:
            raise ValueError(response.fault.message)
        answer = schemas.json_in(text_of(response.message.content))
        places = dict(enumerate(entries, 1))
        reasons = {}
        for conflict in msgspec.json.decode(answer, type=_Review, strict=False).conflicts:
            why = clip(clean(agent, conflict.why), 300).rstrip(".")
            reasons[places[conflict.entry]] = f"it conflicts with a rule ({why})"
        return reasons
    except (OverBudget, ValueError, KeyError) as error:
        return dict.fromkeys(entries, f"it could not be reviewed against the rules ({clip(str(error), 200)})")


async def _check(agent: Agent, skill: HarnessEntry, beside: Sequence[HarnessEntry]) -> None:
    """Run a skill's check in a kernel of its own, where it cannot rely on the session's variables."""
    others = await asyncio.to_thread(harness_of(agent).all_usable, "skill")
    modules = {entry.id: entry.code for entry in (*others, *beside) if entry.code}
    arguments = {"name": skill.id, "modules": modules, "check": skill.check or ""}
    try:
        problem = await agent.cells.apart(_CHECK_SKILL, arguments, _TIME_TO_CHECK, True)
    except (KernelError, TimeoutError) as error:
        problem = str(error) or f"It took over {_TIME_TO_CHECK} s."
    if problem:
        raise UsageError(f"The skill {skill.id!r} failed its check, and was not saved.\n{problem}")

"""The first half of a refinement: a model reads a span of the log, and proposes edits."""

import asyncio
import re
from typing import Any, Literal, cast

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from whorl.agent import schemas
from whorl.agent.agent import Agent
from whorl.agent.subagent_spec import ChildLimits
from whorl.core.errors import UsageError, WhorlError
from whorl.core.log.entries import CellResult, Violation
from whorl.core.log.transcript import passage
from whorl.core.messages import Message, Text, Thinking, UserMessage, text_of
from whorl.core.text import clip, clip_middle
from whorl.features.learning import model_edits
from whorl.features.learning.agent_harness import fresh_harness, harness_of
from whorl.features.learning.harness import digest
from whorl.features.learning.harness.edit_requests import EditRequest, new_id
from whorl.features.learning.harness.records import SCOPES, Evidence, Kind, Scope
from whorl.features.learning.refinement_state import RefineAsked, RefinePlanned
from whorl.models.request import Request

_ATTEMPTS = 2
_MOST_EDITS = 20
_MOST_ENTRIES = 2000
_LONGEST = {"user": 4000, "summary": 4000, "assistant": 2000, "tool": 1500, "notice": 1500}
_ENTRY_FIELDS = ("title", "content", "code", "about_user", "model", "thinking", "limits")
_LONGEST_NOTE = 1000
_MOST_CHARACTERS = 120_000
_RECENT_EDITS = 10
"""How many of a ledger's latest edits the model may report an outcome for."""
_AFTER_FAILURE = 3
"""How many log entries, from a failed cell on, are kept ahead of the rest."""


class _Edit(Struct):
    action: Literal["create", "update", "delete"]
    kind: Kind
    id: str | None = None
    title: str | None = None
    content: str | None = None
    code: str | None = None
    check: str | None = None
    cause: str | None = None
    scope: Literal["session", "local", "project", "global"] | None = None
    evidence: Any = None
    about_user: bool | None = None
    model: str | None = None
    thinking: Thinking | None = None
    limits: ChildLimits | None = None


class _Outcome(Struct):
    edit: str = ""
    outcome: str = ""


class _Plan(Struct, rename="camel"):
    edits: list[_Edit]
    summary: str | None = None
    rationale: str | None = None
    expected_outcome: str | None = None
    outcomes: list[_Outcome] | None = None


async def plan(agent: Agent, ask: RefineAsked) -> RefinePlanned:
    """Have the model plan a refinement, or raise `WhorlError`. An unusable plan goes back to it once."""
    room = min(_MOST_CHARACTERS, agent.calls.window * 3 // 2)
    messages: list[Message] = [UserMessage((Text(await asyncio.to_thread(_brief, agent, ask, room)),))]
    for attempts_left in reversed(range(_ATTEMPTS)):
        request = Request(tuple(messages), model_edits.prompt("refine"), purpose="refine")
        response = await agent.calls.aside(request)
        if response.fault:
            raise WhorlError(response.fault.message)
        try:
            return await _read(agent, ask, text_of(response.message.content))
        except UsageError as error:
            if not attempts_left:
                raise
            advice = f"{error}\nNothing was changed. Answer again, with the whole plan as JSON."
            messages += [response.message, UserMessage((Text(advice),))]
    raise AssertionError


async def _read(agent: Agent, ask: RefineAsked, answer: str) -> RefinePlanned:
    try:
        proposed = msgspec.json.decode(schemas.json_in(answer), type=_Plan, strict=False)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The plan is malformed: {clip(str(error), 300).replace('$.', '')}.") from None
    if len(proposed.edits) > _MOST_EDITS:
        raise UsageError(f"The plan has {len(proposed.edits)} edits, and may have {_MOST_EDITS}.")
    harness = await fresh_harness(agent)
    requests = [request for edit in proposed.edits for request in _requests(agent, ask, edit, proposed)]
    requests = await model_edits.screen(agent, requests)
    # Each gets an id and a version, so that it is refused if its entry changes before it is applied.
    changes = await asyncio.to_thread(harness.draft, requests)
    exact = tuple(
        replace(request, id=edit.entry_id, base=before.version if before else 0)
        for request, (_, before, edit) in zip(requests, changes, strict=True)
    )
    summary = clip(model_edits.clean(agent, proposed.summary or ""), 500)
    notes = proposed.outcomes or ()
    outcomes = {note.edit: model_edits.clean(agent, note.outcome) for note in notes if note.outcome}
    return RefinePlanned(ask=ask.id, refinement=new_id("r"), summary=summary, wishes=exact, outcomes=outcomes)


def _requests(agent: Agent, ask: RefineAsked, edit: _Edit, proposed: _Plan) -> list[EditRequest]:
    """Turn one of the model's edits into requests, within the scopes that this refinement may change."""
    harness = harness_of(agent)
    given = {name: getattr(edit, name) for name in _ENTRY_FIELDS}
    fields = {name: msgspec.to_builtins(value) for name, value in given.items() if value not in (None, "")}
    # For a skill with code, `check` is code too. Otherwise it says how to tell that the edit has helped.
    has_code = edit.code or any(found.entry.code for found in harness.find(edit.id or "", edit.kind))
    if has_code and edit.check:
        fields["check"] = edit.check
    scope = _scope(ask, edit, is_checked="check" in fields)
    if edit.action == "create":
        ledger = harness.ledger(scope or "session")
        requests = [EditRequest("create", edit.kind, ledger.name, edit.id or None, fields)]
    elif not edit.id:
        raise UsageError(f"The plan is malformed: an edit that is to {edit.action} an entry needs its id.")
    elif edit.action == "update":
        requests = model_edits.requests_to_change(agent, edit.kind, edit.id, fields, scope)
        if _width(requests[0]) > _width(requests[-1]):  # copy it, so that other sessions keep theirs
            harness.draft(requests)  # which refuses one that is pinned or in quarantine
            requests = requests[-1:]
    else:
        requests = model_edits.requests_to_change(agent, edit.kind, edit.id, None, None)
    if ask.is_automatic and any(request.ledger == "global" for request in requests):
        raise UsageError(f"{edit.id!r} is global, and only a refinement that was asked for may change it.")
    if ask.scope and max(map(_width, requests)) > SCOPES.index(ask.scope):
        raise UsageError(f"{edit.id!r} is outside {ask.scope} scope, to which this refinement must keep.")
    notes: dict[str, Any] = {
        "evidence": _evidence(agent, ask, edit.evidence or []),
        "cause": clip(edit.cause or proposed.rationale or "", _LONGEST_NOTE),
        "effect": clip(proposed.expected_outcome or "", _LONGEST_NOTE),
        "check": "" if "check" in fields else clip(edit.check or "", _LONGEST_NOTE),
    }
    return [replace(request, **notes) for request in requests]


def _evidence(agent: Agent, ask: RefineAsked, given: Any) -> Evidence:
    """Return the log entries that the model cited, or its words if it cited none that it was shown."""
    texts = list(map(str, given if isinstance(given, list) else [given]))
    numbers = (int(text.lstrip("#")) for text in texts if re.fullmatch(r"#?\d{1,12}", text))
    cited = [number for number in numbers if ask.first <= number <= ask.id]
    words = "" if cited else clip("; ".join(texts), _LONGEST_NOTE)
    return model_edits.evidence(agent, ask.first, ask.id, cited, words)


def _width(request: EditRequest) -> int:
    return SCOPES.index(cast(Scope, request.ledger.partition(":")[0]))


def _scope(ask: RefineAsked, edit: _Edit, is_checked: bool) -> Scope | None:
    """Return the scope that was asked for, or else the model's choice, narrowed to what it can justify."""
    if ask.scope or edit.scope is None:
        return ask.scope
    widest: Scope = "global"
    is_warning = model_edits.is_warning(edit.kind, f"{edit.title}\n{edit.content}", bool(edit.about_user))
    if ask.is_automatic or is_warning:
        widest = "project"
    if ask.is_automatic and edit.kind == "skill" and not is_checked:
        widest = "session"
    return min("session" if edit.scope == "local" else edit.scope, widest, key=SCOPES.index)


def _brief(agent: Agent, ask: RefineAsked, room: int) -> str:
    """Return the request for a plan, in about `room` characters. This blocks."""
    events = _events(agent, ask, room * 3 // 4)
    harness = harness_of(agent).refresh()
    left = room // 4
    shown = []
    for ledger, entry in filter(None, map(harness.usable, harness.ranked(events[-20_000:]).keys)):
        row = f"{ledger.scope} {entry.kind} {digest.line(entry).removeprefix('- ')}"
        left -= len(row)
        if left < 0:
            break
        shown.append(row)
    unjudged = [
        f"{edit.id}: {edit.action} {edit.key}, meant to: {edit.effect}"
        for ledger in harness.ledgers
        for edit in ledger.edits(ledger.length - _RECENT_EDITS)
        if edit.effect and edit.id not in ledger.index.outcomes and harness.usable(edit.key)
    ]
    parts = [
        "<harness>\n{}\n</harness>".format("\n".join(shown) or "It is empty."),
        "<earlier_edits>\n{}\n</earlier_edits>".format("\n".join(unjudged)) if unjudged else "",
        f"<log>\n{events}\n</log>",
        "The user's rules: " + "; ".join(agent.settings.rules) if agent.settings.rules else "",
        f"This review was set off by {ask.trigger}.",
        f"Every edit will go to {ask.scope} scope." if ask.scope else "",
        "Propose nothing global." if ask.is_automatic else "",
        f"What it should be about: {ask.instructions}" if ask.instructions else "",
    ]
    return "\n\n".join(filter(None, parts))


def _events(agent: Agent, ask: RefineAsked, room: int) -> str:
    """Return the log to review. If not all fits: the user's words, failures and their sequels, the latest."""
    numbers = [number for number in agent.log.tree().branch(ask.id) if number >= ask.first][-_MOST_ENTRIES:]
    rows: dict[int, str] = {}
    important: set[int] = set()
    since_failure = _AFTER_FAILURE
    for entry in filter(None, map(agent.log.read, numbers)):
        has_failed = isinstance(entry, CellResult) and entry.status != "ok"
        if isinstance(entry, Violation):
            label = "violation"
            text = entry.detail
        elif said := passage(entry):
            label = f"{said.role} (failed)" if has_failed else said.role
            text = clip_middle(said.text, _LONGEST[said.role])
        else:
            continue
        if has_failed:
            since_failure = 0
            important.update(list(rows)[-1:])  # the reply that ran the cell
        is_always_kept = label in ("user", "violation", "summary")
        if not is_always_kept:
            since_failure += 1
        if is_always_kept or since_failure <= _AFTER_FAILURE:
            important.add(entry.id)
        rows[entry.id] = f"#{entry.id} {label}:\n{text}"
    kept = []
    for number in sorted(rows, key=lambda number: (number not in important, -number)):
        if len(rows[number]) < room:
            room -= len(rows[number]) + 2
            kept.append(number)
    return "\n\n".join(rows[number] for number in sorted(kept))

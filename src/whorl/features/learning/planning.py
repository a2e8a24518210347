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
from whorl.core.log.entries import CellResult, Entry, Violation
from whorl.core.log.transcript import passage
from whorl.core.messages import Message, Text, Thinking, UserMessage, text_of
from whorl.core.text import clip, clip_middle
from whorl.features.learning import model_edits
from whorl.features.learning.agent_harness import harness_of
from whorl.features.learning.harness import digest
from whorl.features.learning.harness.edit_requests import EditRequest, new_id
from whorl.features.learning.harness.records import SCOPES, Kind, Scope
from whorl.models.request import Request

_ATTEMPTS = 2
_MOST_EDITS = 20
_MOST_ENTRIES = 2000
_LONGEST = {"user": 4000, "summary": 4000, "assistant": 2000, "tool": 1500, "notice": 1500}
_MOST_CHARACTERS = 120_000
_OPEN_EDITS = 10

Trigger = Literal["user", "agent", "failures", "gate", "correction", "compaction"]
"""What set a refinement off."""


class RefineAsked(Entry, frozen=True, kw_only=True, tag="refine_asked"):
    trigger: str
    """The cause in words, for the model and the ledger."""
    cause: Trigger | None = None
    first: int
    """The span runs from this entry to the request itself."""
    instructions: str = ""
    scope: Scope | None = None
    is_preview: bool = False
    is_automatic: bool = False

    forks = False


class RefinePlanned(Entry, frozen=True, kw_only=True, tag="refine_planned"):
    ask: int
    refinement: str
    """The id that it will have. It makes applying safe to repeat."""
    summary: str
    wishes: tuple[EditRequest, ...]
    outcomes: dict[str, str] = {}

    forks = False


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
    """Raises `WhorlError`. A plan that cannot be used goes back to the model once."""
    window = agent.calls.window
    brief = await asyncio.to_thread(_brief, agent, ask, min(_MOST_CHARACTERS, window * 3 // 2))
    messages: list[Message] = [UserMessage((Text(brief),))]
    for attempts_left in reversed(range(_ATTEMPTS)):
        response = await agent.calls.aside(
            Request(tuple(messages), model_edits.prompt("refine"), purpose="refine")
        )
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
    await asyncio.to_thread(harness_of(agent).refresh)
    wishes = [wish for edit in proposed.edits for wish in _wishes(agent, ask, edit, proposed)]
    vetted = await model_edits.screen(agent, wishes)
    drafted = await asyncio.to_thread(harness_of(agent).draft, vetted)
    pinned = tuple(
        replace(
            wish, id=change.edit.key.partition("/")[2], base=change.before.version if change.before else 0
        )
        for wish, change in zip(vetted, drafted, strict=True)
    )
    return RefinePlanned(
        ask=ask.id,
        refinement=new_id("r"),
        summary=clip(model_edits.clean(agent, proposed.summary or ""), 500),
        wishes=pinned,
        outcomes={
            each.edit: model_edits.clean(agent, each.outcome)
            for each in proposed.outcomes or ()
            if each.outcome
        },
    )


def _wishes(agent: Agent, ask: RefineAsked, edit: _Edit, proposed: _Plan) -> list[EditRequest]:
    names = ("title", "content", "code", "about_user", "model", "thinking", "limits")
    fields = {
        name: msgspec.to_builtins(getattr(edit, name))
        for name in names
        if getattr(edit, name) not in (None, "")
    }
    has_code = bool(edit.code) or any(
        each.entry.code for each in harness_of(agent).find(edit.id or "", edit.kind)
    )
    fields |= {"check": edit.check} if has_code and edit.check else {}
    scope = _scope(ask, edit, is_checked="check" in fields)
    if edit.action == "create":
        wishes = [
            EditRequest(
                "create",
                edit.kind,
                harness_of(agent).ledger(scope or "session").name,
                edit.id or None,
                fields,
            )
        ]
    elif not edit.id:
        raise UsageError(f"The plan is malformed: an edit that is to {edit.action} an entry needs its id.")
    elif edit.action == "update":
        wishes = _sparing(agent, model_edits.changing(agent, edit.kind, edit.id, fields, scope))
    else:
        wishes = model_edits.changing(agent, edit.kind, edit.id, None, None)
    if ask.is_automatic and any(each.ledger == "global" for each in wishes):
        raise UsageError(f"{edit.id!r} is global, and only a refinement that was asked for may change it.")
    if ask.scope and any(_width(each) > SCOPES.index(ask.scope) for each in wishes):
        raise UsageError(f"{edit.id!r} is outside {ask.scope} scope, to which this refinement must keep.")
    given = edit.evidence if isinstance(edit.evidence, list) else [edit.evidence] * bool(edit.evidence)
    numbers = (int(match[1]) for each in given if (match := re.fullmatch(r"#?(\d{1,12})", str(each))))
    cited = [number for number in numbers if ask.first <= number <= ask.id]
    words = "" if cited else clip("; ".join(map(str, given)), 1000)
    notes: dict[str, Any] = {
        "evidence": model_edits.evidence(agent, ask.first, ask.id, cited, words),
        "cause": clip(edit.cause or proposed.rationale or "", 1000),
        "effect": clip(proposed.expected_outcome or "", 1000),
        "check": "" if "check" in fields else clip(edit.check or "", 1000),
    }
    return [replace(each, **notes) for each in wishes]


def _sparing(agent: Agent, update: list[EditRequest]) -> list[EditRequest]:
    """An update in a narrower scope must not take the entry from the sessions outside it."""
    source, target = update[0], update[-1]
    if _width(source) <= _width(target):
        return update
    harness_of(agent).draft(update)  # which refuses one that is pinned or in quarantine
    return [target]


def _width(wish: EditRequest) -> int:
    return SCOPES.index(cast(Scope, wish.ledger.partition(":")[0]))


def _scope(ask: RefineAsked, edit: _Edit, is_checked: bool) -> Scope | None:
    """What was asked for wins. A model's own choice goes no wider than its evidence."""
    if ask.scope or edit.scope is None:
        return ask.scope
    widest: Scope = "global"
    if ask.is_automatic or model_edits.is_warning(
        edit.kind, f"{edit.title}\n{edit.content}", bool(edit.about_user)
    ):
        widest = "project"
    if ask.is_automatic and edit.kind == "skill" and not is_checked:
        widest = "session"
    return min("session" if edit.scope == "local" else edit.scope, widest, key=SCOPES.index)


def _brief(agent: Agent, ask: RefineAsked, room: int) -> str:
    events = _events(agent, ask, room * 3 // 4)
    harness, shown, left = harness_of(agent).refresh(), [], room // 4
    for ledger, lesson in filter(None, map(harness.usable, harness.ranked(events[-20_000:]).keys)):
        if (left := left - len(row := f"{ledger.scope} {lesson.kind} {digest.line(lesson)[2:]}")) < 0:
            break
        shown.append(row)
    unjudged = [
        f"{edit.id}: {edit.action} {edit.key}, meant to: {edit.effect}"
        for ledger in harness.ledgers
        for edit in ledger.edits(ledger.length - _OPEN_EDITS)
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
    """If not all fit: the user's words, failures and what followed them, and then the latest."""
    numbers = [each for each in agent.log.tree().branch(ask.id) if each >= ask.first][-_MOST_ENTRIES:]
    rows, telling, since_failure = dict[int, str](), set[int](), 9
    for entry in filter(None, map(agent.log.read, numbers)):
        has_failed = isinstance(entry, CellResult) and entry.status != "ok"
        if isinstance(entry, Violation):
            label, text = "violation", entry.detail
        elif said := passage(entry):
            label = f"{said.role} (failed)" if has_failed else said.role
            text = clip_middle(said.text, _LONGEST[said.role])
        else:
            continue
        if has_failed:
            since_failure = 0
            telling.update(list(rows)[-1:])
        if label in ("user", "violation", "summary") or (since_failure := since_failure + 1) <= 3:
            telling.add(entry.id)
        rows[entry.id] = f"#{entry.id} {label}:\n{text}"
    kept = []
    for number in sorted(rows, key=lambda each: (each not in telling, -each)):
        if len(rows[number]) < room:
            room -= len(rows[number]) + 2
            kept.append(number)
    return "\n\n".join(rows[number] for number in sorted(kept))

"""What every edit by a model goes through, whether a cell or a refinement proposes it."""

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
from whorl.core.text import clip, scrub
from whorl.features.learning import exchanges, require_check
from whorl.features.learning.agent_harness import harness_of
from whorl.features.learning.exchanges import Exchanges
from whorl.features.learning.harness import screening
from whorl.features.learning.harness.edit_requests import EditRequest, fields_of
from whorl.features.learning.harness.records import DAY, Evidence, HarnessEntry, Kind, Scope
from whorl.features.learning.harness.store import PastEdit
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
    return Evidence(
        agent.log.header.id, first, last, tuple(cited), clean(agent, text), root.header.id, root.head
    )


def clean(agent: Agent, text: str) -> str:
    return agent.secrets.mask_strictly(scrub(text))


def announce(agent: Agent, made: Sequence[PastEdit]) -> None:
    for ledger, _, edit in (each.change for each in made):
        if (lesson := edit.after) and lesson.status == "quarantined":
            agent.say(
                f"Quarantined the {ledger.scope} {lesson.kind} {lesson.id}, as {lesson.reason}. "
                f"To read or release it: whorl harness show|release {lesson.id}"
            )
        elif lesson and lesson.awaits:
            agent.say(
                f"The {lesson.kind} {lesson.id} stays in this session until a check lets it into "
                f"{lesson.awaits} scope: whorl harness check {ledger.name}/{lesson.key} "
                "--eval CONFIG --apply"
            )


def taint(agent: Agent, source: Evidence) -> str | None:
    """A root's log has its whole tree's violations, so a child answers for its siblings' too."""
    own, root = agent.log.fold(Exchanges), agent.root.log.fold(Exchanges)
    stretches = [(each, each) for each in source.cited] or [(source.first, source.last)]
    found = [own.violation_near(*each) for each in stretches]
    found += [root.violation_near(source.moment, source.moment)] if agent.parent else []
    return next((exchanges.reason(each) for each in found if each), None)


def changing(
    agent: Agent, kind: Kind, name: str, fields: dict[str, Any] | None, scope: Scope | None
) -> list[EditRequest]:
    """An update or, with no `fields`, a deletion. An update to another scope moves the entry there."""
    harness = harness_of(agent)
    if not (found := harness.find(name, kind)):
        raise harness.missing(name, kind)
    ledger, lesson = next((each for each in found if each.ledger.scope == scope), found[0])
    if ledger is not harness.ledger(ledger.scope):
        raise UsageError(f"The {kind} {name!r} is an ancestor's. Create one with that id to take its place.")
    if fields is None:
        if scope not in (None, ledger.scope):
            raise UsageError(f"The {kind} {name!r} is in {ledger.scope} scope, and not in {scope}.")
        return [EditRequest("delete", kind, ledger.name, lesson.id)]
    fields = {"status": "active", "reason": ""} | fields
    if lesson.limits and isinstance(fields.get("limits"), dict):
        fields["limits"] = msgspec.to_builtins(lesson.limits) | fields["limits"]
    if scope == "session":
        fields["awaits"] = None
    if scope in (None, ledger.scope):
        return [EditRequest("update", kind, ledger.name, lesson.id, fields)]
    moved = EditRequest(
        "create", kind, harness.ledger(scope or "session").name, lesson.id, fields_of(lesson) | fields
    )
    return [EditRequest("delete", kind, ledger.name, lesson.id), moved]


async def screen(agent: Agent, wishes: Sequence[EditRequest]) -> list[EditRequest]:
    """With keys blotted out, warnings set to expire, and a `hold` on any that must go into quarantine.

    Raises `UsageError` if one is malformed, or is a skill that fails its check.
    """
    vetted = await asyncio.to_thread(lambda: _screen(agent, require_check.kept_back(agent, wishes)))
    lessons = [each.edit.after for each in await asyncio.to_thread(harness_of(agent).draft, vetted)]
    clear = {at: lesson for at, lesson in enumerate(lessons) if lesson and not vetted[at].hold}
    for at, why in (await _review(agent, clear)).items() if clear and agent.settings.rules else ():
        vetted[at] = replace(vetted[at], hold=why)
    modules = {
        at: lesson for at, lesson in clear.items() if (lesson.code or lesson.check) and not vetted[at].hold
    }
    for at, lesson in modules.items():
        await _check(agent, lesson, list(modules.values()))
        vetted[at] = replace(vetted[at], id=lesson.id)
    # What is moved into quarantine must not cost the original.
    held = {(each.kind, each.id) for each in vetted if each.hold}
    return [each for each in vetted if each.fields is not None or (each.kind, each.id) not in held]


def _screen(agent: Agent, wishes: Sequence[EditRequest]) -> list[EditRequest]:
    cleaned = []
    for wish in wishes:
        notes: dict[str, Any] = {
            name: clean(agent, getattr(wish, name)) for name in ("cause", "effect", "check")
        }
        fields = wish.fields and {
            name: clean(agent, value) if isinstance(value, str) else value
            for name, value in wish.fields.items()
        }
        cleaned.append(replace(wish, fields=fields, **notes))
    vetted = []
    for wish, change in zip(cleaned, harness_of(agent).refresh().draft(cleaned), strict=True):
        lesson, tainted = change.edit.after, taint(agent, wish.evidence)
        if lesson is None or wish.fields is None:
            if tainted and not any(each.fields and each.id == wish.id for each in wishes):
                raise UsageError(f"Only the user can remove {wish.id!r} now: {tainted}.")
            vetted.append(wish)
            continue
        has_secret = MARKER in clean(agent, lesson.text)
        hold = (
            screening.denied(lesson.text, agent.settings.deny) or screening.injected(lesson.text) or tainted
        )
        lapse = {} if wish.action == "rollback" else {"expires": _expiry(agent, lesson)}
        hold = hold or "it held a secret, which was left out" * has_secret
        vetted.append(replace(wish, fields=wish.fields | lapse, hold=hold))
    return vetted


def _expiry(agent: Agent, lesson: HarnessEntry) -> float | None:
    if not is_warning(lesson.kind, f"{lesson.title}\n{lesson.content}", lesson.about_user):
        return None
    return round(agent.clock.now() + agent.settings.negative_lesson_days * DAY)


def is_warning(kind: Kind, text: str, about_user: bool) -> bool:
    return kind in ("prompt", "memory") and not about_user and screening.is_negative(text)


async def _review(agent: Agent, lessons: dict[int, HarnessEntry]) -> dict[int, str]:
    """Those that conflict with a rule, and why. If the model gives no verdict, none is let through."""
    rules = "\n".join(f"- {each}" for each in agent.settings.rules)
    shown = msgspec.json.encode(
        [{"entry": n, "text": each.text} for n, each in enumerate(lessons.values(), 1)]
    )
    message = UserMessage((Text(f"The user's rules:\n{rules}\n\nThe entries:\n{shown.decode()}"),))
    try:
        response = await agent.calls.aside(Request((message,), prompt("review"), purpose="refine"))
        if response.fault:
            raise ValueError(response.fault.message)
        answer = schemas.json_in(text_of(response.message.content))
        numbered = dict(enumerate(lessons, 1))
        return {
            numbered[
                each.entry
            ]: f"it conflicts with a rule ({clip(clean(agent, each.why), 300).rstrip('.')})"
            for each in msgspec.json.decode(answer, type=_Review, strict=False).conflicts
        }
    except (OverBudget, ValueError, KeyError) as error:
        return dict.fromkeys(lessons, f"it could not be reviewed against the rules ({clip(str(error), 200)})")


async def _check(agent: Agent, skill: HarnessEntry, beside: Sequence[HarnessEntry]) -> None:
    """In a kernel of its own, so that it cannot lean on the session's variables."""
    others = await asyncio.to_thread(harness_of(agent).all_usable, "skill")
    modules = {each.id: each.code for each in (*others, *beside) if each.code}
    arguments = {"name": skill.id, "modules": modules, "check": skill.check or ""}
    try:
        problem = await agent.cells.apart(_CHECK_SKILL, arguments, _TIME_TO_CHECK, True)
    except (KernelError, TimeoutError) as error:
        problem = str(error) or f"It took over {_TIME_TO_CHECK} s."
    if problem:
        raise UsageError(f"The skill {skill.id!r} failed its check, and was not saved.\n{problem}")

"""From a change that somebody wants to the edit that records it."""

import builtins
import itertools
import keyword
import os
import re
import sys
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from whorl.core.errors import UsageError, suggest
from whorl.features.learning.harness.ledger import Ledger
from whorl.features.learning.harness.records import KINDS, Action, Edit, Evidence, HarnessEntry, Kind

_LONGEST = {"title": 200, "content": 20_000, "code": 200_000, "check": 50_000}
_ID = re.compile(r"\w[\w.-]{0,79}")
_ONLY_FOR = {"code": "skill", "check": "skill", "about_user": "memory"} | dict.fromkeys(
    ("model", "thinking", "limits"), "subagent"
)


class EditRequest(Struct, frozen=True, omit_defaults=True):
    action: Action
    kind: Kind
    ledger: str
    id: str | None = None
    """A new entry that has none is named after its title."""
    fields: dict[str, Any] | None = None
    """Those that change. None removes the entry."""
    base: int | None = None
    """The version that it was meant for, or 0 for no entry."""
    hold: str = ""
    """Why it must go into quarantine."""
    evidence: Evidence = Evidence()
    cause: str = ""
    effect: str = ""
    check: str = ""
    undoes: str = ""
    merged_into: str = ""


class Change(NamedTuple):
    ledger: Ledger
    before: HarnessEntry | None
    edit: Edit


def new_id(prefix: str) -> str:
    return f"{prefix}-{os.urandom(5).hex()}"


def draft(wishes: Sequence[EditRequest], ledgers: Sequence[Ledger], by_user: bool) -> list[Change]:
    """Each sees the effect of those before it. Raises `UsageError`, and writes nothing."""
    by_name, drafted = {each.name: each for each in ledgers}, dict[tuple[str, str], HarnessEntry | None]()

    def is_taken(name: str) -> bool:
        keys = [f"{kind}/{name}" for kind in KINDS]
        return any((each.name, key) in drafted or each.entry(key) for each in ledgers for key in keys)

    changes = []
    for wish in wishes:
        ledger, name = by_name[wish.ledger], wish.id or _free_id(wish, is_taken)
        key = f"{wish.kind}/{name}"
        before = drafted.get((ledger.name, key), ledger.entry(key))
        _check_target(wish, name, before, ledger, by_user)
        after = None if wish.fields is None else _changed(wish, name, before, ledger)
        drafted[ledger.name, key] = after
        notes = (wish.evidence, wish.cause, wish.effect, wish.check, wish.undoes, wish.merged_into)
        changes.append(Change(ledger, before, Edit(new_id("e"), wish.action, key, after, *notes)))
    return changes


def fields_of(lesson: HarnessEntry) -> dict[str, Any]:
    """What a wish would have to give, to make it again."""
    fields = asdict(lesson)
    return {
        name: msgspec.to_builtins(fields[name]) for name in fields if name not in ("kind", "id", "version")
    }


def is_module_name(name: str) -> bool:
    is_taken = keyword.iskeyword(name) or name in sys.stdlib_module_names or hasattr(builtins, name)
    return name.isidentifier() and not is_taken


def _check_target(
    wish: EditRequest, name: str, before: HarnessEntry | None, ledger: Ledger, by_user: bool
) -> None:
    what = f"{wish.kind} {name!r} in {ledger.scope} scope"
    if wish.base is not None and wish.base != (before.version if before else 0):
        raise UsageError(f"The {what} has changed since this edit was planned.")
    if before and not by_user and wish.action not in ("quarantine", "create"):
        if before.status == "quarantined":
            raise UsageError(f"The {what} is in quarantine, and only the user can change or release it.")
        if before.pinned:
            raise UsageError(f"The user has pinned the {what}, so only the user can change it.")
    if before and wish.action == "create":
        raise UsageError(f"There is already a {what}. Update it, or choose another id.")
    if not before and wish.action != "create" and wish.base != 0:
        others = (each.id for each in ledger.entries() if each.kind == wish.kind)
        raise UsageError(f"There is no {what}.{suggest(name, others)}")


def _changed(wish: EditRequest, name: str, before: HarnessEntry | None, ledger: Ledger) -> HarnessEntry:
    key, given = f"{wish.kind}/{name}", wish.fields or {}
    # A version is never used twice, even by an entry that was deleted and made again.
    last = before or (ledger.before(ledger.index.latest[key]) if key in ledger.index.latest else None)
    fields = {**(fields_of(before) if before else {}), **given, "kind": wish.kind, "id": name}
    try:
        after = msgspec.convert(fields | {"version": last.version + 1 if last else 1}, HarnessEntry)
    except msgspec.ValidationError as error:
        raise UsageError(f"The {wish.kind} {name!r} is not valid: {str(error).replace('$.', '')}.") from None
    _check_lesson(after := replace(after, title=" ".join(after.title.split())))
    if after.verdict and after.verdict.essence != after.fingerprint:
        after = replace(after, verdict=None)
    if ledger.scope != "session":
        after = replace(after, awaits=None)
    if wish.hold:
        standing = before if before and before.status == "active" else None
        after = replace(after, status="quarantined", reason=wish.hold, standing=standing)
    return after


def _check_lesson(lesson: HarnessEntry) -> None:
    if not _ID.fullmatch(lesson.id):
        raise UsageError(f"{lesson.id[:100]!r} cannot be an id. Use up to 80 letters, digits and _ . -")
    if not (lesson.title and lesson.content.strip()):
        raise UsageError(f"The {lesson.kind} {lesson.id!r} needs a title and content.")
    for field, most in _LONGEST.items():
        if (length := len(getattr(lesson, field) or "")) > most:
            raise UsageError(f"The {field} has {length:,} characters, and may have {most:,}.")
    for field, kind in _ONLY_FOR.items():
        if getattr(lesson, field) and lesson.kind != kind:
            raise UsageError(f"Only a {kind} takes {field}, and {lesson.id!r} is a {lesson.kind}.")
    if lesson.code and not is_module_name(lesson.id):
        raise UsageError(f"{lesson.id!r} cannot name a module here. Give id= an unused Python name.")
    if lesson.limits and not all(each is None or each > 0 for each in asdict(lesson.limits).values()):
        raise UsageError("Limits must be above 0.")


def _free_id(wish: EditRequest, is_taken: Callable[[str], bool]) -> str:
    title = unicodedata.normalize("NFKC", str((wish.fields or {}).get("title", ""))).casefold()
    joint = "_" if wish.kind == "skill" else "-"
    words = re.findall(r"[^\W_]+", title.replace("'", ""))[:6]
    stem = joint.join(words)[:48].strip(joint) or wish.kind
    if wish.kind == "skill" and not is_module_name(stem):
        stem = f"skill_{stem}"
    numbered = (f"{stem}{joint}{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([stem], numbered) if not is_taken(name))

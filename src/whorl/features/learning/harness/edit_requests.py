"""Checking a requested change to the harness, and turning it into an edit that can be stored."""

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

IDENTITY = ("kind", "id", "version")
"""The fields of an entry that a request cannot set."""

_COPIED_TO_EDIT = ("evidence", "cause", "effect", "check", "undoes", "merged_into")
_LONGEST = {"title": 200, "content": 20_000, "code": 200_000, "check": 50_000}
_ID = re.compile(r"\w[\w.-]{0,79}")
_ONLY_FOR = {
    "skill": ("code", "check"),
    "memory": ("about_user",),
    "subagent": ("model", "thinking", "limits"),
}


class EditRequest(Struct, frozen=True, omit_defaults=True):
    """A change that someone asks for, to one entry in the ledger named `ledger`."""

    action: Action
    kind: Kind
    ledger: str
    id: str | None = None
    """A new entry that has none is named after its title."""
    fields: dict[str, Any] | None = None
    """The fields that change. None removes the entry."""
    base: int | None = None
    """The version that it was meant for, or 0 for no entry."""
    hold: str = ""
    """If set, the entry goes into quarantine for this reason."""
    evidence: Evidence = Evidence()
    cause: str = ""
    effect: str = ""
    check: str = ""
    undoes: str = ""
    merged_into: str = ""


class Change(NamedTuple):
    """An edit, with its ledger and the entry as it was before."""

    ledger: Ledger
    before: HarnessEntry | None
    edit: Edit


def new_id(prefix: str) -> str:
    return f"{prefix}-{os.urandom(5).hex()}"


def draft(requests: Sequence[EditRequest], ledgers: Sequence[Ledger], by_user: bool) -> list[Change]:
    """Return what the requests would change, in order, or raise `UsageError`. Nothing is written."""
    by_name = {ledger.name: ledger for ledger in ledgers}
    drafted: dict[tuple[str, str], HarnessEntry | None] = {}

    def is_taken(name: str) -> bool:
        keys = [f"{kind}/{name}" for kind in KINDS]
        return any((ledger.name, key) in drafted or ledger.entry(key) for ledger in ledgers for key in keys)

    changes = []
    for request in requests:
        ledger = by_name[request.ledger]
        name = request.id or _free_id(request, is_taken)
        key = f"{request.kind}/{name}"
        before = drafted.get((ledger.name, key), ledger.entry(key))
        _check_target(request, name, before, ledger, by_user)
        after = None if request.fields is None else _changed(request, name, before, ledger)
        drafted[ledger.name, key] = after
        notes = {field: getattr(request, field) for field in _COPIED_TO_EDIT}
        changes.append(Change(ledger, before, Edit(new_id("e"), request.action, key, after, **notes)))
    return changes


def fields_of(entry: HarnessEntry) -> dict[str, Any]:
    """Return the `fields` of a request that would create this entry again."""
    fields = asdict(entry).items()
    return {name: msgspec.to_builtins(value) for name, value in fields if name not in IDENTITY}


def is_module_name(name: str) -> bool:
    is_taken = keyword.iskeyword(name) or name in sys.stdlib_module_names or hasattr(builtins, name)
    return name.isidentifier() and not is_taken


def _check_target(
    request: EditRequest, name: str, before: HarnessEntry | None, ledger: Ledger, by_user: bool
) -> None:
    what = f"{request.kind} {name!r} in {ledger.scope} scope"
    if request.base is not None and request.base != (before.version if before else 0):
        raise UsageError(f"The {what} has changed since this edit was planned.")
    if before and not by_user and request.action not in ("quarantine", "create"):
        if before.status == "quarantined":
            raise UsageError(f"The {what} is in quarantine, and only the user can change or release it.")
        if before.pinned:
            raise UsageError(f"The user has pinned the {what}, so only the user can change it.")
    if before and request.action == "create":
        raise UsageError(f"There is already a {what}. Update it, or choose another id.")
    if not before and request.action != "create" and request.base != 0:
        others = (entry.id for entry in ledger.entries() if entry.kind == request.kind)
        raise UsageError(f"There is no {what}.{suggest(name, others)}")


def _changed(request: EditRequest, name: str, before: HarnessEntry | None, ledger: Ledger) -> HarnessEntry:
    # A version is never used twice, even by an entry that was deleted and made again.
    last_edit = ledger.index.latest.get(f"{request.kind}/{name}")
    last = before or (None if last_edit is None else ledger.before(last_edit))
    fields = (fields_of(before) if before else {}) | (request.fields or {})
    fields |= {"kind": request.kind, "id": name, "version": last.version + 1 if last else 1}
    try:
        after = msgspec.convert(fields, HarnessEntry)
    except msgspec.ValidationError as error:
        problem = str(error).replace("$.", "")
        raise UsageError(f"The {request.kind} {name!r} is not valid: {problem}.") from None
    after = replace(after, title=" ".join(after.title.split()))
    _check_entry(after)
    if after.verdict and after.verdict.essence != after.fingerprint:
        after = replace(after, verdict=None)
    if ledger.scope != "session":
        after = replace(after, awaits=None)
    if request.hold:
        standing = before if before and before.status == "active" else None
        after = replace(after, status="quarantined", reason=request.hold, standing=standing)
    return after


def _check_entry(entry: HarnessEntry) -> None:
    if not _ID.fullmatch(entry.id):
        raise UsageError(f"{entry.id[:100]!r} cannot be an id. Use up to 80 letters, digits and _ . -")
    if not (entry.title and entry.content.strip()):
        raise UsageError(f"The {entry.kind} {entry.id!r} needs a title and content.")
    for field, most in _LONGEST.items():
        length = len(getattr(entry, field) or "")
        if length > most:
            raise UsageError(f"The {field} has {length:,} characters, and may have {most:,}.")
    for kind, fields in _ONLY_FOR.items():
        for field in fields:
            if getattr(entry, field) and entry.kind != kind:
                raise UsageError(f"Only a {kind} takes {field}, and {entry.id!r} is a {entry.kind}.")
    if entry.code and not is_module_name(entry.id):
        raise UsageError(f"{entry.id!r} cannot name a module here. Give id= an unused Python name.")
    if entry.limits and not all(limit is None or limit > 0 for limit in asdict(entry.limits).values()):
        raise UsageError("Limits must be above 0.")


def _free_id(request: EditRequest, is_taken: Callable[[str], bool]) -> str:
    title = unicodedata.normalize("NFKC", str((request.fields or {}).get("title", ""))).casefold()
    separator = "_" if request.kind == "skill" else "-"
    words = re.findall(r"[^\W_]+", title.replace("'", ""))[:6]
    stem = separator.join(words)[:48].strip(separator) or request.kind
    if request.kind == "skill" and not is_module_name(stem):
        stem = f"skill_{stem}"
    numbered = (f"{stem}{separator}{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([stem], numbered) if not is_taken(name))

"""Merging entries that say the same, and archiving those that go unused. Nothing is deleted."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from whorl.core.log import old_wording
from whorl.features.learning.harness import ranking, usage
from whorl.features.learning.harness.edit_requests import EditRequest
from whorl.features.learning.harness.ledger import Ledger
from whorl.features.learning.harness.records import DAY, Edit, HarnessEntry
from whorl.features.learning.harness.store import Harness

UNUSED_DAYS = 90

_ALIKE = 0.8
"""The share of their terms that two entries must have in common."""
_DECISIVE = r"\b(?:no|not|never|without|avoid|\w+n't|\d[\d.]*)\b"
_LONGEST_MERGED = 20_000
_RANK_OF_RESULT = {"helps": 0, "hurts": 2}
"""Of duplicates, the lowest is kept. An entry with neither result has 1."""


def plan(harness: Harness, unused_days: float = UNUSED_DAYS) -> list[EditRequest]:
    now = harness.clock.now()
    return [request for ledger in harness.ledgers for request in _curate(ledger, now, unused_days)]


def merged_into(edit: Edit) -> str | None:
    """Return the key of the entry that took the place of the one that `edit` archived, if any did."""
    keeper = edit.merged_into or old_wording.merged_into(edit.cause)
    return f"{edit.key.partition('/')[0]}/{keeper}" if keeper and edit.action == "archive" else None


def _curate(ledger: Ledger, now: float, unused_days: float) -> Iterator[EditRequest]:
    def archive(entry: HarnessEntry, reason: str) -> EditRequest:
        fields = {"status": "archived", "reason": reason}
        return EditRequest("archive", entry.kind, ledger.name, entry.id, fields, entry.version, cause=reason)

    tallies = usage.tally(ledger)
    kept = []
    for entry in (entry for entry in ledger.entries() if entry.status == "active"):
        tally = tallies[entry.key]
        # A note, or a fact about the user, does its work by being in the prompt.
        shown = tally.last_shown if entry.kind == "prompt" or entry.about_user else 0
        last = max(ledger.refinement_at(ledger.index.latest[entry.key]).time, tally.last_used, shown)
        if not entry.in_force(now):
            yield archive(entry, "it expired")
        elif now - last > unused_days * DAY and not entry.pinned:
            yield archive(entry, f"it went unused for {(now - last) // DAY:,.0f} days")
        else:
            kept.append(entry)
    kept.sort(key=lambda entry: (bool(entry.expires), -len(tallies[entry.key].used)))
    kept.sort(key=lambda entry: (not entry.pinned, _RANK_OF_RESULT.get(entry.result or "", 1)))
    for keeper, duplicates in _duplicates(kept):
        content = keeper.content
        for other in duplicates:
            if ranking.terms(other.content) - ranking.terms(content):
                # A verdict holds only for the text as it was checked.
                is_measured = keeper.result in _RANK_OF_RESULT or other.result in _RANK_OF_RESULT
                if keeper.pinned or is_measured or len(content) + len(other.content) >= _LONGEST_MERGED:
                    continue
                content += "\n" + other.content
            yield replace(archive(other, f"it was merged into {keeper.id}"), merged_into=keeper.id)
        if content != keeper.content:
            fields = {"content": content}
            yield EditRequest("merge", keeper.kind, ledger.name, keeper.id, fields, keeper.version)


def _duplicates(entries: list[HarnessEntry]) -> Iterator[tuple[HarnessEntry, list[HarnessEntry]]]:
    """Pair each entry that later ones repeat with those later ones."""
    terms = [ranking.terms(entry.content) for entry in entries]
    frequency = Counter(term for own in terms for term in own)
    keepers = defaultdict[object, list[int]](list)
    groups = defaultdict[int, list[HarnessEntry]](list)
    for place, (entry, own) in enumerate(zip(entries, terms, strict=True)):
        # Two sets that are alike share one of their rarest terms, so no other pair need be compared.
        enough = len(own) - math.ceil(_ALIKE * len(own)) + 1
        rarest = sorted(own, key=lambda term: (frequency[term], term))[:enough]
        buckets = [(_must_match(entry), term) for term in rarest]
        others = {other for bucket in buckets for other in keepers[bucket]}
        alike = [other for other in others if len(own & terms[other]) >= _ALIKE * len(own | terms[other])]
        if alike and not entry.pinned:
            groups[min(alike)].append(entry)
        else:
            for bucket in buckets:
                keepers[bucket].append(place)
    return ((entries[place], duplicates) for place, duplicates in groups.items())


def _must_match(entry: HarnessEntry) -> tuple[object, ...]:
    """Return what duplicates must have exactly alike. One "not", or one number, can reverse a meaning."""
    decisive = frozenset(re.findall(_DECISIVE, entry.content.casefold()))
    return entry.kind, entry.code, entry.model, entry.thinking, entry.limits, entry.about_user, decisive

"""Merging entries that say the same, and archiving those that go unused. Nothing is deleted."""

import math
import re
from collections import Counter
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
_STANDING = {"helps": 0, "hurts": 2}


def plan(harness: Harness, unused_days: float = UNUSED_DAYS) -> list[EditRequest]:
    return [wish for ledger in harness.ledgers for wish in _curate(ledger, harness.clock.now(), unused_days)]


def merged_into(edit: Edit) -> str | None:
    """The key of the entry that took the place of the one that it archived."""
    keeper = edit.merged_into or old_wording.merged_into(edit.cause)
    return f"{edit.key.partition('/')[0]}/{keeper}" if keeper and edit.action == "archive" else None


def _curate(ledger: Ledger, now: float, unused_days: float) -> Iterator[EditRequest]:
    tallies, kept = usage.tally(ledger), list[HarnessEntry]()

    def archive(lesson: HarnessEntry, reason: str) -> EditRequest:
        fields = {"status": "archived", "reason": reason}
        return EditRequest(
            "archive", lesson.kind, ledger.name, lesson.id, fields, lesson.version, cause=reason
        )

    for lesson in (each for each in ledger.entries() if each.status == "active"):
        tally = tallies.setdefault(lesson.key, usage.Tally())
        # A note, or a fact about the user, does its work by being in the prompt.
        shown = tally.last_shown if lesson.kind == "prompt" or lesson.about_user else 0
        last = max(ledger.made_by(ledger.index.latest[lesson.key]).time, tally.last_used, shown)
        if not lesson.in_force(now):
            yield archive(lesson, "it expired")
        elif now - last > unused_days * DAY and not lesson.pinned:
            yield archive(lesson, f"it went unused for {(now - last) // DAY:,.0f} days")
        else:
            kept.append(lesson)
    kept.sort(key=lambda each: (bool(each.expires), -tallies[each.key].used))
    kept.sort(key=lambda each: (not each.pinned, _STANDING.get(each.result or "", 1)))
    for keeper, twins in _alike(kept):
        content = keeper.content
        for twin in twins:
            if ranking.terms(twin.content) - ranking.terms(content):
                is_measured = keeper.result in _STANDING or twin.result in _STANDING  # as it is worded now
                if keeper.pinned or is_measured or len(content) + len(twin.content) >= _LONGEST_MERGED:
                    continue
                content += "\n" + twin.content
            yield replace(archive(twin, f"it was merged into {keeper.id}"), merged_into=keeper.id)
        if content != keeper.content:
            yield EditRequest(
                "merge", keeper.kind, ledger.name, keeper.id, {"content": content}, keeper.version
            )


def _alike(lessons: list[HarnessEntry]) -> Iterator[tuple[HarnessEntry, list[HarnessEntry]]]:
    """Each with the later ones that repeat it."""
    words = [ranking.terms(each.content) for each in lessons]
    frequency = Counter(term for each in words for term in each)
    keepers, groups = dict[object, list[int]](), dict[int, list[HarnessEntry]]()
    for place, (lesson, own) in enumerate(zip(lessons, words, strict=True)):
        # Two sets that are alike share one of their rarest terms, so no other pair need be compared.
        rarest = sorted(own, key=lambda term: (frequency[term], term))[
            : len(own) - math.ceil(_ALIKE * len(own)) + 1
        ]
        buckets = [(_essence(lesson), term) for term in rarest]
        others = sorted({other for bucket in buckets for other in keepers.get(bucket, ())})
        twin = next((o for o in others if len(own & words[o]) >= _ALIKE * len(own | words[o])), None)
        if twin is not None and not lesson.pinned:
            groups.setdefault(twin, []).append(lesson)
        else:
            for bucket in buckets:
                keepers.setdefault(bucket, []).append(place)
    return ((lessons[place], twins) for place, twins in groups.items())


def _essence(lesson: HarnessEntry) -> tuple[object, ...]:
    """What must be equal. One "not", or one number, can turn a lesson round."""
    decisive = frozenset(re.findall(_DECISIVE, lesson.content.casefold()))
    return lesson.kind, lesson.code, lesson.model, lesson.thinking, lesson.limits, lesson.about_user, decisive

"""Making tasks in the style of OOLONG and OOLONG-Pairs, of any length, from labelled texts."""

import datetime
import itertools
import random
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from whorl.core.errors import UsageError
from whorl.lab.tasks import labelled, oolong, pairs, sources
from whorl.lab.tasks.oolong import Synth
from whorl.lab.tasks.pairs import Pairs
from whorl.lab.tasks.questions import Key, Packed, Question
from whorl.lab.tasks.rows import Text
from whorl.lab.tasks.task import Task

Length = Annotated[int, Meta(ge=256, le=10**9)]
Count = Annotated[int, Meta(ge=1, le=10_000)]

_CHARACTERS_A_TOKEN = 4
_DAYS = [datetime.date(2022, 1, 1) + datetime.timedelta(n) for n in range(3 * 365)]
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_MOST_USERS = 300
"""So that the longest list of pairs stays under a megabyte."""
_HEADING = (
    "Each of the {:,} lines below has a date, a user and an instance. Every instance has exactly one of "
    "these labels, which is not shown: {}. An instance that appears again counts again.\n\n"
)


class Options(Struct, frozen=True, forbid_unknown_fields=True):
    path: Text
    tokens: Length | Annotated[list[Length], Meta(min_length=1)] = 8192
    contexts: Count = 2
    """Of each length."""
    questions: Count = 10
    """About each context."""
    pairs: bool = False
    seed: int = 0
    fine: bool = False
    names: dict[str, Text] = {}


class _Line(NamedTuple):
    day: datetime.date
    user: int
    label: str
    text: str

    def __str__(self) -> str:
        return f"Date: {_written(self.day)} || User: {self.user} || Instance: {self.text}\n"


class _Asked(NamedTuple):
    question: str
    key: Key


Asker = Callable[[random.Random, list[_Line], list[str]], _Asked | None]
"""It gives nothing where the answer would be a tie."""


def load(options: Options, base: Path) -> list[Task]:
    found = sources.find(sources.Source(options.path), base, "", "*.label")
    texts, tasks = labelled.read(found.files, options.names, options.fine), list[Task]()
    lengths = options.tokens if isinstance(options.tokens, list) else [options.tokens]
    askers, ending = (_PAIRS, pairs.ENDING) if options.pairs else (_SINGLE, oolong.ENDING)
    for tokens, window in itertools.product(dict.fromkeys(lengths), range(1, options.contexts + 1)):
        # A generator for each context, so that asking for more leaves the earlier tasks as they were.
        chance = random.Random(f"{options.seed} {tokens} {window}")
        lines = _lines(chance, texts, tokens)
        heading = _HEADING.format(len(lines), ", ".join(f"'{each}'" for each in texts))
        context = Packed.of(itertools.chain([heading], map(str, lines)))
        asked = list(itertools.islice(_questions(chance, lines, list(texts), askers), options.questions))
        if len(asked) < options.questions:
            raise UsageError(
                f"Only {len(asked)} different questions were found for a context of {tokens} tokens. "
                "Lower tasks.questions, or raise tasks.tokens."
            )
        tasks += [
            Question(
                id=f"{tokens}-{window}-{number}",
                prompt=oolong.PROMPT.format(each.question, ending),
                context=context,
                key=each.key,
                takes_file=options.pairs,
                hidden=found.hidden,
            )
            for number, each in enumerate(asked, 1)
        ]
    return tasks


def _lines(chance: random.Random, texts: dict[str, list[str]], tokens: int) -> list[_Line]:
    """The labels' shares are drawn anew, so that knowing the file's does not help."""

    def dealt(deck: list[str]) -> Iterator[str]:
        while True:
            yield from chance.sample(deck, len(deck))

    labels, decks = list(texts), {label: dealt(deck) for label, deck in texts.items()}
    shares = list(itertools.accumulate(chance.uniform(1, 5) for _ in labels))
    users = chance.sample(range(10_000, 100_000), min(max(4, tokens // 150), _MOST_USERS))
    activity = list(itertools.accumulate(rank**-0.5 for rank in range(1, len(users) + 1)))
    lines, room = list[_Line](), tokens * _CHARACTERS_A_TOKEN
    while room > 0:
        [label], [user] = (
            chance.choices(labels, cum_weights=shares),
            chance.choices(users, cum_weights=activity),
        )
        lines.append(line := _Line(chance.choice(_DAYS), user, label, next(decks[label])))
        room -= len(str(line))
    return lines


def _questions(
    chance: random.Random, lines: list[_Line], labels: list[str], askers: tuple[Asker, ...]
) -> Iterator[_Asked]:
    seen, misses = set[str](), 0
    for ask in itertools.cycle(chance.sample(askers, len(askers))):
        if (asked := ask(chance, lines, labels)) and asked.question not in seen:
            seen.add(asked.question)
            misses = 0
            yield asked
        elif (misses := misses + 1) > 200:
            return


def _scope(chance: random.Random, lines: list[_Line]) -> tuple[str, list[_Line]]:
    """Some of the lines, never none, and the words for them."""
    one = chance.choice(lines)
    scopes: list[tuple[str, Callable[[_Line], bool]]] = [
        ("all lines", lambda _: True),
        ("all lines", lambda _: True),
        (f"the lines of user {one.user}", lambda each: each.user == one.user),
        (f"the lines dated {_written(one.day)} or later", lambda each: each.day >= one.day),
        (f"the lines dated in {one.day.year}", lambda each: each.day.year == one.day.year),
    ]
    words, is_in = chance.choice(scopes)
    return f"Among {words}", list(filter(is_in, lines))


def _count(chance: random.Random, lines: list[_Line], labels: list[str]) -> _Asked:
    (among, lines), label = _scope(chance, lines), chance.choice(labels)
    question = f"{among}, how many have the label '{label}'? Use the form 'Answer: number'."
    return _Asked(question, Synth(sum(each.label == label for each in lines), is_count=True))


def _extreme(chance: random.Random, lines: list[_Line], labels: list[str]) -> _Asked | None:
    (among, lines), word = _scope(chance, lines), chance.choice(("most", "least"))
    counts = Counter(each.label for each in lines)
    first, second, *_ = sorted(labels, key=counts.__getitem__, reverse=word == "most")
    if counts[first] == counts[second] or not counts[first]:
        return None
    return _Asked(f"{among}, which label is the {word} common? Use the form 'Label: label'.", Synth(first))


def _comparison(chance: random.Random, lines: list[_Line], labels: list[str]) -> _Asked:
    (among, lines), (one, other) = _scope(chance, lines), sorted(chance.sample(labels, 2))
    counts = Counter(each.label for each in lines)
    lead = counts[one] - counts[other]
    question = (
        f"{among}, how common is the label '{one}' beside the label '{other}'? Use the form 'Answer: X', "
        "where X is 'more common than', 'less common than' or 'same frequency as'."
    )
    gold = "more common than" if lead > 0 else "less common than" if lead else "same frequency as"
    return _Asked(question, Synth(gold))


def _top_user(chance: random.Random, lines: list[_Line], labels: list[str]) -> _Asked | None:
    label = chance.choice(labels)
    top = Counter(each.user for each in lines if each.label == label).most_common(2)
    if len(top) < 2 or top[0][1] == top[1][1]:
        return None
    question = f"Which user has the most lines with the label '{label}'? Use the form 'User: id'."
    return _Asked(question, Synth(str(top[0][0])))


def _condition(chance: random.Random, lines: list[_Line], is_dated: bool = False) -> tuple[str, set[int]]:
    """Its bound is some user's own count, so that it tells users apart at any length."""
    one = chance.choice(lines)
    since = one.day if is_dated else datetime.date.min
    counts = Counter(each.user for each in lines if each.label == one.label and each.day >= since)
    bound, is_exact = counts[one.user], chance.random() < 0.3
    amount = f"{'exactly' if is_exact else 'at least'} {bound} line{'s' * (bound > 1)}"
    words = f"{amount} with the label '{one.label}'"
    users = {user for user, count in counts.items() if (count == bound if is_exact else count >= bound)}
    return words + (f" dated {_written(since)} or later" if is_dated else ""), users


def _both(chance: random.Random, lines: list[_Line], _: list[str]) -> _Asked | None:
    words, users = _condition(chance, lines, is_dated=chance.random() < 0.5)
    return _listing(f"each has {words}", users, users)


def _either(chance: random.Random, lines: list[_Line], _: list[str]) -> _Asked | None:
    (words, users), (more_words, more) = _condition(chance, lines), _condition(chance, lines)
    return (
        _listing(f"each has {words}, or {more_words}", users | more, users | more) if users != more else None
    )


def _unlike(chance: random.Random, lines: list[_Line], _: list[str]) -> _Asked | None:
    (words, users), (other_words, others) = _condition(chance, lines), _condition(chance, lines)
    return _listing(f"one has {words}, and the other has {other_words}", users, others)


def _listing(condition: str, ones: set[int], others: set[int]) -> _Asked | None:
    """Never an empty list, which an agent that does nothing would get right."""
    found = {(min(each), max(each)) for each in itertools.product(ones, others) if each[0] != each[1]}
    question = f"List every pair of two different users in which {condition}."
    return _Asked(question, Pairs.of(found)) if found else None


def _written(day: datetime.date) -> str:
    return f"{_MONTHS[day.month - 1]} {day.day:02}, {day.year}"


_SINGLE: tuple[Asker, ...] = (_count, _extreme, _comparison, _top_user)
_PAIRS: tuple[Asker, ...] = (_both, _either, _unlike)

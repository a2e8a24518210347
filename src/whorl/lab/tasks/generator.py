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
_MOST_MISSES = 200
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
        return f"Date: {_date_text(self.day)} || User: {self.user} || Instance: {self.text}\n"


class _Quiz(NamedTuple):
    question: str
    key: Key


Asker = Callable[[random.Random, list[_Line], list[str]], _Quiz | None]
"""Makes up a question, or returns None where the answer would be a tie."""


def load(options: Options, base: Path) -> list[Task]:
    found = sources.find(sources.Source(options.path), base, "", "*.label")
    texts = labelled.read(found.files, options.names, options.fine)
    tasks: list[Task] = []
    lengths = options.tokens if isinstance(options.tokens, list) else [options.tokens]
    askers, ending = (_PAIRS, pairs.ENDING) if options.pairs else (_SINGLE, oolong.ENDING)
    for tokens, window in itertools.product(dict.fromkeys(lengths), range(1, options.contexts + 1)):
        # A generator for each context, so that asking for more leaves the earlier tasks as they were.
        rng = random.Random(f"{options.seed} {tokens} {window}")
        lines = _lines(rng, texts, tokens)
        heading = _HEADING.format(len(lines), ", ".join(f"'{label}'" for label in texts))
        context = Packed.of(itertools.chain([heading], map(str, lines)))
        asked = list(itertools.islice(_questions(rng, lines, list(texts), askers), options.questions))
        if len(asked) < options.questions:
            raise UsageError(
                f"Only {len(asked)} different questions were found for a context of {tokens} tokens. "
                "Lower tasks.questions, or raise tasks.tokens."
            )
        tasks += [
            Question(
                id=f"{tokens}-{window}-{number}",
                prompt=oolong.PROMPT.format(question, ending),
                context=context,
                key=key,
                takes_file=options.pairs,
                hidden=found.hidden,
            )
            for number, (question, key) in enumerate(asked, 1)
        ]
    return tasks


def _lines(rng: random.Random, texts: dict[str, list[str]], tokens: int) -> list[_Line]:
    """Draw a context's lines. The labels' shares are drawn anew, so that knowing the file's does not help."""

    def shuffled(examples: list[str]) -> Iterator[str]:
        while True:
            yield from rng.sample(examples, len(examples))

    supplies = {label: shuffled(examples) for label, examples in texts.items()}
    labels = list(texts)
    shares = list(itertools.accumulate(rng.uniform(1, 5) for _ in labels))
    users = rng.sample(range(10_000, 100_000), min(max(4, tokens // 150), _MOST_USERS))
    activity = list(itertools.accumulate(rank**-0.5 for rank in range(1, len(users) + 1)))
    lines = []
    room = tokens * _CHARACTERS_A_TOKEN
    while room > 0:
        [label] = rng.choices(labels, cum_weights=shares)
        [user] = rng.choices(users, cum_weights=activity)
        lines.append(_Line(rng.choice(_DAYS), user, label, next(supplies[label])))
        room -= len(str(lines[-1]))
    return lines


def _questions(
    rng: random.Random, lines: list[_Line], labels: list[str], askers: tuple[Asker, ...]
) -> Iterator[_Quiz]:
    """Yield different questions, until too many tries in a row find no new one."""
    seen: set[str] = set()
    misses = 0
    turns = itertools.cycle(rng.sample(askers, len(askers)))
    while misses <= _MOST_MISSES:
        asked = next(turns)(rng, lines, labels)
        misses += 1
        if asked and asked.question not in seen:
            seen.add(asked.question)
            misses = 0
            yield asked


def _scope(rng: random.Random, lines: list[_Line]) -> tuple[str, list[_Line]]:
    """Choose some of the lines, never none, and return the words for them with the lines."""
    one = rng.choice(lines)
    scopes: list[tuple[str, Callable[[_Line], bool]]] = [
        ("all lines", lambda _: True),
        ("all lines", lambda _: True),
        (f"the lines of user {one.user}", lambda line: line.user == one.user),
        (f"the lines dated {_date_text(one.day)} or later", lambda line: line.day >= one.day),
        (f"the lines dated in {one.day.year}", lambda line: line.day.year == one.day.year),
    ]
    words, is_in = rng.choice(scopes)
    return f"Among {words}", list(filter(is_in, lines))


def _count(rng: random.Random, lines: list[_Line], labels: list[str]) -> _Quiz:
    among, lines = _scope(rng, lines)
    label = rng.choice(labels)
    question = f"{among}, how many have the label '{label}'? Use the form 'Answer: number'."
    return _Quiz(question, Synth(sum(line.label == label for line in lines), is_count=True))


def _most_or_least(rng: random.Random, lines: list[_Line], labels: list[str]) -> _Quiz | None:
    among, lines = _scope(rng, lines)
    word = rng.choice(("most", "least"))
    counts = Counter(line.label for line in lines)
    first, second, *_ = sorted(labels, key=counts.__getitem__, reverse=word == "most")
    if counts[first] == counts[second] or not counts[first]:
        return None
    return _Quiz(f"{among}, which label is the {word} common? Use the form 'Label: label'.", Synth(first))


def _comparison(rng: random.Random, lines: list[_Line], labels: list[str]) -> _Quiz:
    among, lines = _scope(rng, lines)
    one, other = sorted(rng.sample(labels, 2))
    counts = Counter(line.label for line in lines)
    question = (
        f"{among}, how common is the label '{one}' beside the label '{other}'? Use the form 'Answer: X', "
        "where X is 'more common than', 'less common than' or 'same frequency as'."
    )
    if counts[one] == counts[other]:
        return _Quiz(question, Synth("same frequency as"))
    return _Quiz(question, Synth("more common than" if counts[one] > counts[other] else "less common than"))


def _top_user(rng: random.Random, lines: list[_Line], labels: list[str]) -> _Quiz | None:
    label = rng.choice(labels)
    top = Counter(line.user for line in lines if line.label == label).most_common(2)
    if len(top) < 2 or top[0][1] == top[1][1]:
        return None
    question = f"Which user has the most lines with the label '{label}'? Use the form 'User: id'."
    return _Quiz(question, Synth(str(top[0][0])))


def _condition(rng: random.Random, lines: list[_Line], is_dated: bool = False) -> tuple[str, set[int]]:
    """Return a condition on users, and who meets it. Its bound is a user's count, to suit any length."""
    one = rng.choice(lines)
    since = one.day if is_dated else datetime.date.min
    counts = Counter(line.user for line in lines if line.label == one.label and line.day >= since)
    bound = counts[one.user]
    is_exact = rng.random() < 0.3
    amount = f"{'exactly' if is_exact else 'at least'} {bound} {'lines' if bound > 1 else 'line'}"
    words = f"{amount} with the label '{one.label}'"
    users = {user for user, count in counts.items() if (count == bound if is_exact else count >= bound)}
    return words + (f" dated {_date_text(since)} or later" if is_dated else ""), users


def _both(rng: random.Random, lines: list[_Line], _: list[str]) -> _Quiz | None:
    words, users = _condition(rng, lines, is_dated=rng.random() < 0.5)
    return _listing(f"each has {words}", users, users)


def _either(rng: random.Random, lines: list[_Line], _: list[str]) -> _Quiz | None:
    words, users = _condition(rng, lines)
    other_words, others = _condition(rng, lines)
    if users == others:
        return None
    return _listing(f"each has {words}, or {other_words}", users | others, users | others)


def _one_and_other(rng: random.Random, lines: list[_Line], _: list[str]) -> _Quiz | None:
    words, users = _condition(rng, lines)
    other_words, others = _condition(rng, lines)
    return _listing(f"one has {words}, and the other has {other_words}", users, others)


def _listing(condition: str, ones: set[int], others: set[int]) -> _Quiz | None:
    """Ask for a list of pairs, unless it is empty, which an agent that does nothing would get right."""
    found = {(min(pair), max(pair)) for pair in itertools.product(ones, others) if pair[0] != pair[1]}
    question = f"List every pair of two different users in which {condition}."
    return _Quiz(question, Pairs.of(found)) if found else None


def _date_text(day: datetime.date) -> str:
    return f"{_MONTHS[day.month - 1]} {day.day:02}, {day.year}"


_SINGLE: tuple[Asker, ...] = (_count, _most_or_least, _comparison, _top_user)
_PAIRS: tuple[Asker, ...] = (_both, _either, _one_and_other)

"""Answers generated questions from their words alone, sharing no code with the generator."""

import itertools
import re
from collections import Counter
from collections.abc import Callable
from datetime import datetime


def solve(context: str, question: str, label_of: Callable[[str], str] = lambda text: text.split()[0]) -> str:
    def day(text: str) -> datetime:
        return datetime.strptime(text, "%b %d, %Y")

    found = re.findall(r"^Date: (.*?) \|\| User: (\d+) \|\| Instance: (.*)$", context, re.MULTILINE)
    lines = [(day(date), user, label_of(text)) for date, user, text in found]
    everyone = sorted({user for _, user, _ in lines})

    def meeting(how: str, bound: str, label: str, since: str) -> set[str]:
        start = day(since) if since else datetime.min
        counts = Counter(user for date, user, each in lines if each == label and date >= start)
        return {
            u for u in everyone if counts[u] == int(bound) or (how == "at least" and counts[u] > int(bound))
        }

    condition = r"(exactly|at least) (\d+) lines? with the label '(.*?)'(?: dated (.{12}) or later)?"
    if groups := [meeting(*each) for each in re.findall(condition, question)]:
        ones, others = groups if "the other has" in question else [set.union(*groups)] * 2
        return " ".join(
            f"({a}, {b})"
            for a, b in itertools.combinations(everyone, 2)
            if (a in ones and b in others) or (b in ones and a in others)
        )
    if scope := re.search(r"lines of user (\d+)", question):
        lines = [each for each in lines if each[1] == scope[1]]
    if scope := re.search(r"lines dated in (\d+)", question):
        lines = [each for each in lines if each[0].year == int(scope[1])]
    if scope := re.search(r"lines dated (.{12}) or later", question):
        lines = [each for each in lines if each[0] >= day(scope[1])]
    labels, counts = re.findall(r"the label '(.*?)'", question), Counter(label for *_, label in lines)
    if "how many" in question:
        return f"Answer: {counts[labels[0]]}"
    if "Which user" in question:
        return f"User: {Counter(user for _, user, each in lines if each == labels[0]).most_common()[0][0]}"
    if not labels:
        return f"Label: {counts.most_common()[0 if 'the most' in question else -1][0]}"
    one, other = (counts[each] for each in labels)
    return (
        f"Answer: {'same frequency as' if one == other else ('less', 'more')[one > other] + ' common than'}"
    )

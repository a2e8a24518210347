"""What the model does: a root that hands out tasks in waves, and sub-agents that work and answer.

It goes by what requests show it, since any reply may be lost. Each message carries a mark, `@@kind-...@@`.
Each cell first writes its number to the witness, a file that is not on the disk that fills.
"""

import json
import random
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from benchmarks.soak.provider import Said
from benchmarks.soak.shape import AT_ONCE, DAY, Shape
from testbed.scripted import Asked
from whorl.core.clock import Clock

ROOT = "root"
MARK = re.compile(r"@@([\w-]+)@@")
HEARTBEAT = "See how the work is going."

_MARK = re.compile(MARK.pattern.encode())
_NAME = re.compile(rb"You are the sub-agent '(\w+)'")
_RAN = re.compile(rb"ran (\d+) in (\d+)")
_REPLY = 4000
"""Tokens, on average."""
_CHILDRENS_SHARE = 0.72

_CELL = """\
import os
def witness(line, path={witness!r}):
    with open(path, 'a') as file:
        file.write(line + '\\n')
witness('cell {number}')
{body}
print('ran {number} in', os.getpid())"""
_SEND = "await agent_message.send('@' '@{mark}@' '@', {to})\nwitness('sent {mark}')"
_SHOW = "print(*(str(each)[:60] for each in {answers}))"
_TASKS = "[dict(task='Study a part.', name=name, variables=dict(part=name * 99)) for name in {names}]"
_WAYS = (
    _SHOW.format(answers=f"await rlm.map({_TASKS})"),
    f"handles = [rlm(**task) for task in {_TASKS}]\n"
    + _SHOW.format(answers="[await each.result() for each in handles]"),
    f"for task in {_TASKS}:\n    rlm(**task)",
    _SHOW.format(answers=f"await rlm.map({_TASKS}, inherit=True)"),
)
_AGAIN = f"""\
for task in {_TASKS}:
    try:
        rlm(**task)
    except Exception as error:
        assert 'already have' in str(error), error"""
_CHORES = (
    "rows = [str(n) * 9 for n in range(500)]\nprint(*rows[:100])",
    "tally = globals().get('tally', 0) + 1",
    "!echo {number} > notes.txt",
    "print(await llm_query('Label this.'))",
)


class Script:
    def __init__(self, shape: Shape, seed: int, clock: Clock, witness: Path) -> None:
        self.seen: set[tuple[str, str]] = set()
        """Each agent's name, with each mark that a request of its has held."""
        self.seen_twice: set[tuple[str, str]] = set()
        """Those that one request held more than once."""
        self.kernels: dict[str, int] = {}
        """The process ids of the root's, and of those of the sub-agents that are at work."""
        self.waves = self.children = 0
        self.purposes = Counter[str]()
        self.is_paused = self.may_end = False
        self.output: Callable[[], int] = int
        self.between_waves: Callable[[], None] = lambda: None
        self._shape, self._rng, self._clock, self._witness = shape, random.Random(seed), clock, witness
        self._began = clock.now()
        self._written = Counter[str]()
        """Tokens, by each sub-agent of this wave."""
        self._owing: set[str] = set()
        """The sub-agents whose answers the root waits for."""
        self._order: tuple[int, Callable[[int], str]] | None = None
        """The root's cell that set them to work, and what to run if that is cut short."""
        self._has_recalled = self._has_rested = True
        self._sends: set[int] = set()
        """The cells that message the root."""

    @property
    def progress(self) -> float:
        """In waves."""
        quota = self._quota * AT_ONCE
        return self.waves - 1 + (min(1, self._written.total() / quota) if self._owing else 1)

    def __call__(self, asked: Asked, number: int) -> Said:
        self.purposes[asked.purpose] += 1
        if asked.purpose == "summary":
            return Said("The work goes on. ", self._rng.randint(500, 1500))
        if asked.purpose == "refine":
            return Said(_plan(number))
        if asked.purpose != "turn":
            return Said(f"Label {number}.")
        name = found[1].decode() if (found := _NAME.search(asked.raw, 0, 1 << 15)) else ROOT
        marks = Counter((name, mark.decode()) for mark in _MARK.findall(asked.raw))
        self.seen |= (news := {each for each in marks if each not in self.seen})
        self.seen_twice.update(each for each, times in marks.items() if times > 1)
        ran = _RAN.findall(asked.raw, max(0, asked.raw.rfind(b'"role":"tool"')))
        if ran:
            self.kernels[name] = int(ran[0][1])
        if name != ROOT:
            return self._child(name, number, bool(ran) and int(ran[0][0]) not in self._sends)
        self._owing -= {mark.split("-")[1] for _, mark in news if mark.startswith("answer-")}
        if self._order and ran and int(ran[0][0]) == self._order[0]:
            self._order = None
        return self._root(number)

    @property
    def _quota(self) -> float:
        return self._shape.tokens * _CHILDRENS_SHARE / self._shape.children

    def _root(self, number: int) -> Said:
        shape = self._shape
        if self._owing and self._order:
            self._order = number, self._order[1]
            return self._cell(number, self._order[1](number), 200)
        if self._owing or self.is_paused:
            return Said("Waiting. ", 100)
        if not self._has_rested:  # so that the goal has to set it going again
            self._has_rested = True
            return Said("That wave is done. ", 100)
        done = min(1, self.children / shape.children)
        if self.output() < shape.tokens * done:
            return self._cell(number, self._rng.choice(_CHORES).format(number=number), _REPLY)
        if self._clock.now() < self._began + shape.days * DAY * done:
            return Said("It is too early for more. ", 100)
        if not self._has_recalled:
            return self._recall(number)
        if done == 1 and self.may_end:
            return self._cell(number, "await goal.complete()", 100, pause=True)
        return self._wave(number)

    def _wave(self, number: int) -> Said:
        self.between_waves()
        size = min(AT_ONCE, self._shape.children - self.children)
        names = [f"t{self.children + n}" for n in range(size if size > 0 else AT_ONCE)]
        self.waves, self.children = self.waves + 1, self.children + len(names)
        self._owing, self._written, self._has_recalled = set(names), Counter(), self.waves % 3 != 0
        self._has_rested = False
        self.kernels = {name: pid for name, pid in self.kernels.items() if name == ROOT}
        self._order = number, lambda _: _AGAIN.format(names=names)
        return self._cell(number, _WAYS[self.waves % len(_WAYS)].format(names=names), 1000)

    def _recall(self, number: int) -> Said:
        """A message to a sub-agent that was unloaded, perhaps days ago."""
        name = f"t{self._rng.randrange(self.children)}"

        def send(number: int) -> str:
            return _SEND.format(mark=f"note-{name}-{number}", to=f"'child', {name!r}")

        self._owing, self._order, self._has_recalled = {name}, (number, send), True
        self._written[name] = max(self._written[name], int(self._quota) - 1)
        return self._cell(number, send(number), 200)

    def _child(self, name: str, number: int, may_answer: bool) -> Said:
        """It answers only after a cell that sent nothing, or its message would stand for its answer."""
        step = min(_REPLY, int(self._quota / 3))
        is_early = len(self._owing) > len(self._written)  # so that all of a wave are at work at once
        if self._written[name] + step >= self._quota and may_answer and not is_early:
            self.kernels.pop(name, None)
            return Said(f"@@answer-{name}-{number}@@ ", step)
        body = self._rng.choice(_CHORES).format(number=number)
        if self._rng.random() < 0.1:
            self._sends.add(number)
            body = _SEND.format(mark=f"note-{ROOT}-{number}", to="'parent'")
        said = self._cell(number, body, step)
        self._written[name] += said.prose
        return said

    def _cell(self, number: int, body: str, tokens: int, pause: bool = False) -> Said:
        self.is_paused |= pause
        code = _CELL.format(witness=str(self._witness), number=number, body=body)
        return Said("Next. ", int(tokens * self._rng.uniform(0.5, 1.5)), code)


def _plan(number: int) -> str:
    lesson = {"title": f"Part {number}", "content": f"Part {number} is read a row at a time."}
    edit = {"action": "create", "kind": "memory", "scope": "project", "cause": "It was slow.", **lesson}
    return json.dumps({"summary": "One lesson.", "edits": [edit]})

"""`rlm.attempts`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from whorl.features.attempts import stubs
from whorl.features.attempts.in_kernel import values
from whorl.kernel import frames
from whorl.kernel.inside.functions.calling import Ready, checked, wrong
from whorl.kernel.inside.functions.commands import portable
from whorl.kernel.inside.link import link


@dataclass(frozen=True)
class Attempt:
    """One attempt. Its `state` is passed, failed, stopped, or finished if there was no gate."""

    number: int
    model: str = field(repr=False)
    hint: str = field(repr=False)
    state: str
    answer: str | None = field(repr=False)
    verdict: str
    output: str = field(repr=False)
    score: float | None
    diff: str = field(repr=False)
    tokens: int = field(repr=False)
    cost: float | None = field(repr=False)

    @property
    def passed(self) -> bool:
        return self.state == "passed"


@dataclass(frozen=True, repr=False)
class Best(Ready):
    """How a call of rlm.attempts ended."""

    number: int | None
    """Of the attempt that was taken, if one was."""
    passed: bool | None
    """Whether the gates pass in the project now. None if there was no gate."""
    summary: str
    attempts: list[Attempt]

    @property
    def answer(self) -> str | None:
        """The final answer of the attempt that was taken."""
        return self.attempts[self.number - 1].answer if self.number else None

    def __repr__(self) -> str:
        return f"<{self.summary} See .answer, .passed and .attempts>"


@checked
def attempts(
    task: str,
    n: int = 4,
    check: str | None = None,
    score: str | None = None,
    models: Sequence[str] = (),
    hints: Sequence[str] = (),
) -> Best:
    """Try `task` n ways at once, each with this conversation and its own copy of your variables and files.

    The winner's files and variables become yours. If none passes, nothing changes. It costs n times as much.

    check   a command that must exit 0, with the tests as they are now. The user's gates must pass too.
    score   a command that prints one number on a line of its own. The highest wins, of those that pass.
    models  and `hints` go to the attempts in turn.

    Without a score, the first to pass wins. With no gate at all, a model's opinion of the diffs decides.
    The result has .answer, .passed and .attempts, each of which has .state, .answer, .diff and .output.

    Example:
        best = await rlm.attempts("Write hello.txt.", n=2, check="test -f hello.txt")
        print(best.passed, best.answer)
    """
    if not all(isinstance(given, list | tuple) for given in (models, hints)):
        raise wrong(attempts, "models and hints must be lists of strings")
    request = stubs.run_for_cell(task, n, check, score, list(models), list(hints))
    answer = link.call(request.converted(portable))
    link.send(frames.Awaiting(answer.number, True, True))  # the wait uses none of the cell's time
    ended = answer.result()
    if changes := ended.pop("changes"):
        failures = changes["failures"] | values.take_changes(changes["payload"], changes["deleted"])
        for name, why in failures.items():
            print(f"[The winner's `{name}` could not be taken: {why}.]")
    tried = [Attempt(**fields) for fields in ended.pop("attempts")]
    return Best(**ended, attempts=tried)

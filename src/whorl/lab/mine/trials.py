"""Grading a commit's solution and no work several times, to choose the tests that decide its task."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from whorl.core.text import clip_middle, listed
from whorl.lab.mine.verdicts import PassedOver
from whorl.lab.rollouts.validation import TaskReport, Trial

_ROUNDS = 3
_MOST_ROUNDS = 5
_MOST_NAMED = 3


@dataclass(frozen=True)
class Tests:
    """The tests that decide a task. With none, the command's exit code does."""

    must_pass: tuple[str, ...] = ()
    fail_before: tuple[str, ...] = ()
    """Those of `must_pass` that show the work to be missing."""
    flaky: tuple[str, ...] = ()
    """These play no part."""


async def choose_tests(validate: Callable[[Tests], Awaitable[TaskReport]]) -> Tests:
    """Return tests with which `validate` has found the task sound. Raises `PassedOver`."""
    tests = Tests()
    after: list[set[str]] = []
    before: list[set[str]] = []
    for number in range(1, _MOST_ROUNDS + 1):
        report = await validate(tests)
        [reference], [empty] = report.reference, report.empty
        _require_grade(reference)
        _require_grade(empty)
        after.append(_passed(reference))
        before.append(_passed(empty))
        if number == 1:
            _require_a_run(reference)
        chosen = _steady(after, before)
        is_by_exit_code = not after[0]
        is_told_apart = report.status == "sound" if is_by_exit_code else chosen.fail_before
        if not is_told_apart:
            if number == 1:
                raise PassedOver("no test fails before it and passes after it")
            raise PassedOver("its tests are flaky", _naming(chosen.flaky))
        if number >= _ROUNDS and chosen.must_pass == tests.must_pass:
            if report.status != "sound":
                raise PassedOver("the grader objects to it", report.faults[0].text)
            return chosen
        tests = chosen
    raise PassedOver("its tests are flaky", _naming(tests.flaky))


def _steady(after: list[set[str]], before: list[set[str]]) -> Tests:
    """Choose by the tests that passed in each run: those that always did after, and never varied before."""
    flaky = {name for runs in (after, before) for name in set.union(*runs) - set.intersection(*runs)}
    passing = after[0] - flaky
    return Tests(tuple(sorted(passing)), tuple(sorted(passing - before[0])), tuple(sorted(flaky)))


def _passed(trial: Trial) -> set[str]:
    return {name for name, outcome in trial.details.get("tests", {}).items() if outcome == "passed"}


def _require_grade(trial: Trial) -> None:
    if trial.score is None or trial.problem:
        raise PassedOver("its tests do not run here", trial.problem)


def _require_a_run(reference: Trial) -> None:
    """Require that the commit's own code passes a test, or if tests have no names, all of them."""
    objection = reference.details.get("objection")
    if _passed(reference) or reference.score:
        return
    if objection:
        raise PassedOver("the grader objects to it", f"It says that {objection}.")
    output = " ".join(reference.details.get("grader_output", "").split())
    raise PassedOver("its tests do not run here", clip_middle(output, 400))


def _naming(flaky: tuple[str, ...]) -> str:
    return f"These vary: {listed(list(flaky[:_MOST_NAMED]), len(flaky))}." if flaky else ""

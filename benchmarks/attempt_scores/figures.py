"""The experiment's figures, from the results of its three arms."""

from collections.abc import Iterator
from pathlib import Path

from whorl.lab.results.comparison import compare
from whorl.lab.results.folder import ResultsFolder
from whorl.lab.results.summary import summarise

ARMS = {"one": "One attempt", "four": "Four attempts", "retries": "One attempt with retries"}
_PAIRS = (("retries", "four"), ("one", "four"), ("one", "retries"))
"""Each is a baseline and the arm that is compared with it. The first is the main comparison."""


def tables(out: Path) -> str:
    """Return the figures as Markdown."""
    results = {arm: ResultsFolder(out / arm) for arm in ARMS}
    return "\n".join((*_arms(results), "", *_differences(results), "", *_remarks(results)))


def _arms(results: dict[str, ResultsFolder]) -> Iterator[str]:
    yield (
        "| Arm | Passed the hidden tests | Score (95% interval) | Tokens a task | Of those, written "
        "| Passed the gate | Passed the gate and failed the hidden tests |"
    )
    yield "|---|---|---|---|---|---|---|"
    for arm, title in ARMS.items():
        rows = results[arm].rows()
        summary = summarise(rows, results[arm].manifest())
        assert summary.score and summary.gates
        cells = (
            title,
            f"{sum(row.score == 1 for row in rows)} of {len(rows)}",
            summary.score.text(".2f").replace("95% interval ", ""),
            f"{summary.tokens['total'] / len(rows):,.0f}",
            f"{summary.tokens['output'] / len(rows):,.0f}",
            str(summary.gates.passed),
            str(summary.gates.passed_but_marked_down),
        )
        yield f"| {' | '.join(cells)} |"


def _differences(results: dict[str, ResultsFolder]) -> Iterator[str]:
    yield "| Comparison | Difference in score (95% interval) | Better on | Worse on | p | Tokens a task |"
    yield "|---|---|---|---|---|---|"
    for baseline, arm in _PAIRS:
        compared = compare(results[baseline], results[arm])
        cells = (
            f"{ARMS[arm]}, against {ARMS[baseline].lower()}",
            compared.difference.text("+.2f").replace("95% interval ", ""),
            str(compared.better),
            str(compared.worse),
            f"{compared.test.p:.2g}",
            compared.tokens.text("+,.0f").replace("95% interval ", ""),
        )
        yield f"| {' | '.join(cells)} |"


def _remarks(results: dict[str, ResultsFolder]) -> Iterator[str]:
    """Yield what shows whether the arms differed as they were meant to."""
    four = results["four"].rows()
    mixed = sum({"passed", "failed"} <= set(row.attempt_states) for row in four)
    yield f"On {mixed} of {len(four)} tasks, one attempt of four had failed the gate when another passed."
    stopped = [row for row in results["retries"].rows() if not row.passed_gates]
    allowed = {row.task: row.total_tokens for row in four}
    used = sum(row.total_tokens for row in stopped)
    yield (
        f"With retries, {len(stopped)} tasks never passed the gate. They used {used:,} tokens, "
        f"where the four attempts used {sum(allowed[row.task] for row in stopped):,}."
    )
    for arm, title in ARMS.items():
        outcomes = summarise(results[arm].rows(), results[arm].manifest()).outcomes
        yield f"{title}: {', '.join(f'{number} {name}' for name, number in outcomes.items() if number)}."

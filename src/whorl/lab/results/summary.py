"""What an evaluation's rows add up to: summary.json, and its text."""

import statistics
import typing
from typing import Any

from msgspec import Struct

from whorl.core.text import count, duration
from whorl.lab.results import stats
from whorl.lab.results.folder import VERSION
from whorl.lab.results.row import Outcome, Row, join_versions
from whorl.lab.results.stats import Estimate

_BEST_OF = (1, 2, 3, 4, 5, 8, 10, 16, 32, 64, 100)
_COUNTED = ("calls", "cells", "tool_failures", "interventions", "subagents", "attempts")
_RETRIED = ("retried_tokens", "retried_cost")


class ScoreAtAmount(Struct, frozen=True):
    unit: str
    amount: float
    score: Estimate


class Plateau(Struct, frozen=True):
    """The rollouts' best scores, the median tokens to reach them, and the share that then levelled off."""

    score: Estimate
    tokens: float
    share_flat: float


class Summary(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    model: str
    model_version: str = ""
    harness: str
    tasks: int
    rollouts: int
    planned: int
    is_isolated: bool
    other_models: list[str]
    mean: float
    score: Estimate
    best_at: dict[int, float]
    score_at: list[ScoreAtAmount]
    plateau: Plateau
    outcomes: dict[str, int]
    tokens: dict[str, int]
    cost: float | None
    seconds: dict[str, float]
    counts: dict[str, float]
    """Summed over the rollouts."""

    def text(self) -> str:
        lines = [
            f"Score {self.score.text()}, over {count(self.tasks, 'task')} "
            f"and {count(self.rollouts, 'rollout')} of {self.model}.",
            f"Versions: model {self.model_version or 'unknown'}, harness {self.harness}.",
        ]
        if self.rollouts < self.planned:
            lines.append(f"Only {self.rollouts:,} of {self.planned:,} rollouts have run.")
        if not self.is_isolated:
            lines.append("The graders were not hidden from the agent.")
        if self.other_models:
            lines.append(f"Other models took part: {', '.join(self.other_models)}.")
        if len(self.best_at) > 1:
            lines.append(", ".join(f"Best@{k} {value:.3f}" for k, value in self.best_at.items()))
        for at in self.score_at:
            lines.append(f"At {at.amount:,.15g} {at.unit.replace('cost', 'dollars')}: {at.score.text()}")
        times = ", ".join(f"{name} {duration(round(value, 1))}" for name, value in self.seconds.items())
        lines += [
            f"At the plateau: {self.plateau.score.text()}",
            f"Outcomes: {outcomes_text(self.outcomes)}",
            f"Spent: {self.tokens.get('total', 0):,} tokens, {cost_text(self.cost)}; {times}",
        ]
        return "\n".join(lines)


def outcomes_text(outcomes: dict[str, int]) -> str:
    return ", ".join(f"{number:,} {name}" for name, number in outcomes.items() if number)


def cost_text(cost: float | None) -> str:
    return "an unknown cost" if cost is None else f"${cost:,.4f}"


def summarise(rows: list[Row], manifest: dict[str, Any]) -> Summary:
    config = manifest["config"]
    scores = [[row.score for row in repeats] for repeats in stats.by_task(rows).values()]
    score = stats.estimate(stats.means(rows).values())
    fewest_repeats = min(map(len, scores))
    ks = [k for k in _BEST_OF if k < fewest_repeats] + [fewest_repeats]
    amounts = {unit: amount for unit, amount in config["score_at"].items() if amount}
    amounts = amounts or {"tokens": statistics.median_low(row.total_tokens for row in rows)}
    is_priced = all(row.cost is not None for row in rows if row.calls)
    plateaus = [stats.plateau(row) for row in rows]
    return Summary(
        model=manifest["model"],
        model_version=versions(rows).model_version,
        harness=manifest["harness"],
        tasks=len(scores),
        rollouts=len(rows),
        planned=len(manifest["tasks"]) * config["run"]["repeats"],
        is_isolated=config["run"]["isolate"],
        other_models=sorted({name for row in rows for name in row.other_models}),
        mean=score.mean,
        score=score,
        best_at={k: statistics.fmean(stats.best_at(repeats, k) for repeats in scores) for k in ks},
        score_at=[
            ScoreAtAmount(unit, amount, stats.estimate(stats.means_at(rows, unit, amount).values()))
            for unit, amount in amounts.items()
            if unit != "cost" or is_priced
        ],
        plateau=Plateau(
            stats.estimate(stats.means(rows, lambda row: stats.plateau(row)[0].score).values()),
            statistics.median(point.tokens for point, _ in plateaus),
            statistics.fmean(is_flat for _, is_flat in plateaus),
        ),
        outcomes={name: sum(row.outcome == name for row in rows) for name in typing.get_args(Outcome)},
        tokens=_sum_by_key([row.tokens for row in rows]),
        cost=sum(row.cost or 0 for row in rows) if is_priced else None,
        seconds=_sum_by_key([row.seconds for row in rows]),
        counts={name: sum(getattr(row, name) for row in rows) for name in (*_COUNTED, *_RETRIED)},
    )


class Versions(Struct, frozen=True):
    model: str
    model_version: str
    harness: str


def versions(rows: list[Row]) -> Versions:
    served = join_versions(row.model_version for row in rows if row.total_tokens)
    return Versions(rows[0].model, served, rows[0].harness)


def _sum_by_key(tables: list[dict[str, Any]]) -> dict[str, Any]:
    names = dict.fromkeys(name for table in tables for name in table)
    return {name: round(sum(table.get(name, 0) for table in tables), 3) for name in names}

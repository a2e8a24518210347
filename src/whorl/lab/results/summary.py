"""What an evaluation's rows add up to, and how two evaluations differ."""

import statistics
import typing
from collections import Counter
from typing import Any

from msgspec import Struct

from whorl.core.text import count, duration
from whorl.lab.results import stats
from whorl.lab.results.folder import VERSION
from whorl.lab.results.row import Outcome, Row, listed
from whorl.lab.results.stats import Estimate


class Spending(Struct, frozen=True):
    unit: str
    amount: float
    score: Estimate


class Plateau(Struct, frozen=True):
    score: Estimate
    tokens: float
    """The median."""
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
    score_at: list[Spending]
    plateau: Plateau
    outcomes: dict[str, int]
    tokens: dict[str, int]
    cost: float | None
    seconds: dict[str, float]
    counts: dict[str, float]
    """Summed over the rollouts."""

    def text(self) -> str:
        cost = "an unknown cost" if self.cost is None else f"${self.cost:,.4f}"
        times = ", ".join(f"{name} {duration(round(value, 1))}" for name, value in self.seconds.items())
        lines = [
            f"Score {self.score.text()}, over {count(self.tasks, 'task')} "
            f"and {count(self.rollouts, 'rollout')} of {self.model}.",
            f"Versions: model {self.model_version or 'unknown'}, harness {self.harness}.",
            *[f"Only {self.rollouts:,} of {self.planned:,} rollouts have run."]
            * (self.rollouts < self.planned),
            *["The graders were not hidden from the agent."] * (not self.is_isolated),
            *[f"Other models took part: {', '.join(self.other_models)}."] * bool(self.other_models),
            *[", ".join(f"Best@{k} {value:.3f}" for k, value in self.best_at.items())]
            * (len(self.best_at) > 1),
            *(
                f"At {each.amount:,.15g} {each.unit.replace('cost', 'dollars')}: {each.score.text()}"
                for each in self.score_at
            ),
            f"At the plateau: {self.plateau.score.text()}",
            "Outcomes: "
            + ", ".join(f"{number:,} {name}" for name, number in self.outcomes.items() if number),
            f"Spent: {self.tokens.get('total', 0):,} tokens, {cost}; {times}",
        ]
        return "\n".join(lines)


def summarise(rows: list[Row], manifest: dict[str, Any]) -> Summary:
    config, scores = manifest["config"], stats.by_task(rows)
    most = min(map(len, scores.values()))
    ks = sorted({most, *(k for k in (1, 2, 3, 4, 5, 8, 10, 16, 32, 64, 100) if k <= most)})
    amounts = {unit: amount for unit, amount in config["score_at"].items() if amount}
    amounts = amounts or {"tokens": statistics.median_low(each.tokens.get("total", 0) for each in rows)}
    is_priced = all(each.cost is not None for each in rows if each.calls)
    plateaus, ended = [stats.plateau(each) for each in rows], Counter(each.outcome for each in rows)
    counted = (
        "calls",
        "cells",
        "tool_failures",
        "interventions",
        "subagents",
        "attempts",
        "retried_tokens",
        "retried_cost",
    )
    return Summary(
        model=manifest["model"],
        model_version=versions(rows).model_version,
        harness=manifest["harness"],
        tasks=len(scores),
        rollouts=len(rows),
        planned=len(manifest["tasks"]) * config["run"]["repeats"],
        is_isolated=config["run"]["isolate"],
        other_models=sorted({name for each in rows for name in each.other_models}),
        mean=(score := stats.estimate(stats.means(rows).values())).mean,
        score=score,
        best_at={k: statistics.fmean(stats.best_at(each, k) for each in scores.values()) for k in ks},
        score_at=[
            _spending(rows, unit, amount) for unit, amount in amounts.items() if unit != "cost" or is_priced
        ],
        plateau=Plateau(
            stats.estimate(stats.means(rows, lambda row: stats.plateau(row)[0].score).values()),
            statistics.median(point.tokens for point, _ in plateaus),
            statistics.fmean(is_flat for _, is_flat in plateaus),
        ),
        outcomes={name: ended[name] for name in typing.get_args(Outcome)},
        tokens=_total([each.tokens for each in rows]),
        cost=sum(each.cost or 0 for each in rows) if is_priced else None,
        seconds=_total([each.seconds for each in rows]),
        counts={name: sum(getattr(each, name) for each in rows) for name in counted},
    )


class Versions(Struct, frozen=True):
    model: str
    model_version: str
    harness: str


def versions(rows: list[Row]) -> Versions:
    served = listed(each.model_version for each in rows if each.tokens.get("total"))
    return Versions(rows[0].model, served, rows[0].harness)


def _spending(rows: list[Row], unit: str, amount: float) -> Spending:
    return Spending(
        unit,
        amount,
        stats.estimate(stats.means_at(rows, unit, amount).values()),
    )


def _total(tables: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        name: round(sum(each.get(name, 0) for each in tables), 3)
        for name in dict.fromkeys(name for table in tables for name in table)
    }

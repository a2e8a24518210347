"""What an evaluation's rows add up to: summary.json, and its text."""

import statistics
import typing
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from whorl.core.text import clip, count, duration
from whorl.lab.results import predictions, stats
from whorl.lab.results.clusters import Clusters
from whorl.lab.results.folder import VERSION
from whorl.lab.results.intervals import Cluster, Estimate, estimate, mean_of, score_limits
from whorl.lab.results.row import Judging, Outcome, Row, join_versions, total_judging
from whorl.lab.results.spending import Spending, spending_of, unit_for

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


class GateCounts(Struct, frozen=True):
    """Of the scored rollouts that had gates, how many passed them, and how many of those scored below 1."""

    rollouts: int
    passed: int
    passed_but_marked_down: int

    def text(self) -> str:
        passed = f"The gates passed in {self.passed:,} of {count(self.rollouts, 'rollout')}."
        return f"{passed} The grader gave {self.passed_but_marked_down:,} of those less than 1."


class Unscored(Struct, frozen=True):
    """The rollouts that failed through no fault of the agent's."""

    rollouts: int
    outcomes: dict[str, int]
    problem: str
    """That of the first."""
    bounds: tuple[float, float] | None
    """The least and the most that the figure could be, had they been scored. Scores must be from 0 to 1."""

    def text(self, figure: str, form: str = ".3f") -> str:
        sentences = [f"Not scored, through no fault of the agent's: {outcomes_text(self.outcomes)}."]
        if self.bounds:
            low, high = self.bounds
            sentences.append(f"With scores for those, the {figure} could be {low:{form}} to {high:{form}}.")
        sentences.append(f"Resuming tries them again. The first: {self.problem}")
        return " ".join(sentences)


class Regraded(Struct, frozen=True):
    """The rollouts whose scores come from grading their kept work again."""

    rollouts: int
    changed: int
    """How many of those first had another score, or none."""
    first_mean: float | None
    """The mean of the first score that each rollout had."""

    def text(self) -> str:
        text = (
            f"Regraded from kept work: {count(self.rollouts, 'rollout')}, {self.changed:,} with a new score."
        )
        return text if self.first_mean is None else f"{text} The first scores gave {self.first_mean:.3f}."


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
    clusters: int
    """How many independent observations the scored tasks are."""
    mean: float | None
    score: Estimate | None
    """This, `mean` and `plateau` are None if no rollout was scored."""
    unscored: Unscored | None
    regraded: Regraded | None = None
    caution: str = ""
    """What a reader must know of this kind of score."""
    best_at: dict[int, float]
    score_at: list[ScoreAtAmount]
    plateau: Plateau | None
    attempts: int = 1
    """How many ways each rollout tried its task."""
    spending: Spending | None = None
    gates: GateCounts | None = None
    judging: Judging | None = None
    outcomes: dict[str, int]
    tokens: dict[str, int]
    cost: float | None
    seconds: dict[str, float]
    counts: dict[str, float]
    """Summed over the rollouts."""

    @property
    def judging_text(self) -> str:
        judging = self.judging
        if not judging:
            return ""
        spent = f"{judging.tokens:,} tokens and {cost_text(judging.cost)}"
        return f"A model, {judging.model}, graded the answers. That took {spent}, which no other figure has."

    def text(self) -> str:
        score = f"Score {self.score.text()}" if self.score else "No score"
        rollouts = count(self.rollouts, "rollout")
        lines = [
            f"{score}, {over_tasks(self.tasks, self.clusters)} and {rollouts} of {self.model}.",
            f"Versions: model {self.model_version or 'unknown'}, harness {self.harness}.",
        ]
        if self.judging:
            lines.append(self.judging_text)
        if self.attempts > 1:
            lines.append(f"Each rollout made {self.attempts} attempts, and all count in what it spent.")
        if self.spending:
            lines.append(f"That score took {self.spending.text()}.")
        if self.gates:
            lines.append(self.gates.text())
        if self.unscored:
            lines.append(self.unscored.text("score"))
        if self.caution:
            lines.append(self.caution)
        if self.regraded:
            lines.append(self.regraded.text())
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
        if self.plateau:
            lines.append(f"At the plateau: {self.plateau.score.text()}")
        lines += [
            f"Outcomes: {outcomes_text(self.outcomes)}",
            f"Spent: {self.tokens.get('total', 0):,} tokens, {cost_text(self.cost)}; {times}",
        ]
        if retried := self.counts["retried_tokens"]:
            cost = None if self.cost is None else self.counts["retried_cost"]
            lines.append(f"Spent on rollouts that were run again: {retried:,} tokens, {cost_text(cost)}")
        return "\n".join(lines)


def over_tasks(tasks: int, clusters: int | None) -> str:
    related = f" in {count(clusters, 'cluster')}" if clusters and clusters != tasks else ""
    return f"over {count(tasks, 'task')}{related}"


def unscored_among(rows: list[Row], extremes: Sequence[list[Cluster]]) -> Unscored | None:
    """Describe the unscored rows. `extremes` is the figure with the worst scores for them, and the best."""
    unscored = [row for row in rows if not row.is_scored]
    if not unscored:
        return None
    outcomes = Counter[str](row.outcome for row in unscored)
    problem = clip(" ".join(f"{unscored[0].task}: {unscored[0].problem}".split()), 300)
    bounds = (mean_of(extremes[0]), mean_of(extremes[1])) if extremes else None
    return Unscored(len(unscored), dict(outcomes), problem, bounds)


def outcomes_text(outcomes: dict[str, int]) -> str:
    return ", ".join(f"{number:,} {name}" for name, number in outcomes.items() if number)


def cost_text(cost: float | None) -> str:
    return "an unknown cost" if cost is None else f"${cost:,.4f}"


def summarise(rows: list[Row], manifest: dict[str, Any]) -> Summary:
    config = manifest["config"]
    clusters = Clusters.recorded_in(manifest)
    scored = [row for row in rows if row.is_scored]
    limits = score_limits(
        [point.score for row in scored for point in row.curve] + [row.score for row in scored]
    )

    def estimated(by_task: Mapping[str, float]) -> Estimate:
        return estimate(clusters.group(by_task), limits)

    means = stats.means(scored)
    score = estimated(means) if scored else None
    extremes = [clusters.group(stats.means_if(rows, limit)) for limit in limits or ()]
    is_priced = all(row.cost is not None for row in rows if row.calls)
    amounts = {}
    plateau = None
    if scored:
        amounts = {unit: amount for unit, amount in config["score_at"].items() if amount}
        amounts = amounts or {"tokens": statistics.median_low(row.total_tokens for row in scored)}
        plateaus = [stats.plateau(row) for row in scored]
        plateau = Plateau(
            estimated(stats.means(scored, lambda row: stats.plateau(row)[0].score)),
            statistics.median(point.tokens for point, _ in plateaus),
            statistics.fmean(is_flat for _, is_flat in plateaus),
        )
    return Summary(
        model=manifest["model"],
        model_version=versions(rows).model_version,
        harness=manifest["harness"],
        tasks=len(means),
        rollouts=len(rows),
        planned=len(manifest["tasks"]) * config["run"]["repeats"],
        is_isolated=config["run"]["isolate"],
        other_models=sorted({name for row in rows for name in row.other_models}),
        clusters=len(clusters.group(means)),
        mean=score.mean if score else None,
        score=score,
        unscored=unscored_among(rows, extremes),
        regraded=_regraded(rows, clusters),
        caution=predictions.CAUTION if predictions.are_made_by(manifest) else "",
        best_at=_best_at(scored, clusters),
        score_at=[
            ScoreAtAmount(unit, amount, estimated(stats.means_at(scored, unit, amount)))
            for unit, amount in amounts.items()
            if unit != "cost" or is_priced
        ],
        plateau=plateau,
        attempts=config["agent"]["attempts"],
        spending=spending_of(scored, clusters, unit_for(scored)) if scored else None,
        judging=total_judging(row.judging for row in rows),
        gates=_gate_counts(scored),
        outcomes={name: sum(row.outcome == name for row in rows) for name in typing.get_args(Outcome)},
        tokens=_sum_by_key([row.tokens for row in rows]),
        cost=sum(row.cost or 0 for row in rows) if is_priced else None,
        seconds=_sum_by_key([row.seconds for row in rows]),
        counts={name: sum(getattr(row, name) for row in rows) for name in (*_COUNTED, *_RETRIED)},
    )


def _regraded(rows: list[Row], clusters: Clusters) -> Regraded | None:
    again = [row for row in rows if row.gradings > 1 and row.is_scored]
    if not again:
        return None
    first = [
        replace(row, outcome="completed", score=row.earlier_scores[0]) if row.earlier_scores else row
        for row in rows
        if row.earlier_scores or (row.is_scored and row.gradings == 1)
    ]
    changed = sum(row.earlier_scores[:1] != [row.score] for row in again)
    return Regraded(len(again), changed, mean_of(clusters.group(stats.means(first))) if first else None)


def _gate_counts(scored: list[Row]) -> GateCounts | None:
    gated = [row for row in scored if row.passed_gates is not None]
    passed = [row for row in gated if row.passed_gates]
    return GateCounts(len(gated), len(passed), sum(row.score < 1 for row in passed)) if gated else None


def _best_at(scored: list[Row], clusters: Clusters) -> dict[int, float]:
    scores = {task: [row.score for row in repeats] for task, repeats in stats.by_task(scored).items()}
    fewest_repeats = min(map(len, scores.values()), default=0)
    ks = [k for k in sorted({*_BEST_OF, fewest_repeats}) if 0 < k <= fewest_repeats]
    return {
        k: mean_of(clusters.group({task: stats.best_at(own, k) for task, own in scores.items()})) for k in ks
    }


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

"""The requirements. Each check yields figures to print, and a `Broken` for each that is not met."""

import math
import re
import statistics
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from benchmarks.soak.logs import Logs
from benchmarks.soak.mishaps import ANY_TIME, STORM_ONLY
from benchmarks.soak.provider import Served
from benchmarks.soak.run import PRICES, Run, Sample
from benchmarks.soak.script import ROOT
from benchmarks.soak.shape import AT_ONCE

_MIB = 1 << 20
_MOST_GROWTH = 8 * _MIB
_MOST_DESCRIPTORS = 8
"""One connection to the provider for each agent, which the daemon may keep for the next request."""
_ROUGHLY = 1.5
_FRAMING = 200
"""Tokens. The server counts all of a request's bytes, and an estimate only its texts."""
_MOST_STEEPENING = 1.25
_DISK_NOISE = 2 * _MIB
"""Outages fill the log with no tokens to show for it, and a short run has too few to spread evenly."""


class Broken(str):
    pass


Findings = Iterator[str]


def work(run: Run, logs: Logs) -> Findings:
    """It was of the size asked for, and each thing really happened."""
    shape, counts = run.shape, logs.counts
    wanted = {
        "simulated days": (round(run.days, 1), round(shape.days, 1)),
        "output tokens": (run.provider.output, shape.tokens),
        "characters streamed": (run.provider.streamed, 4 * shape.tokens),
        "sub-agents": (counts["spawned"], shape.children),
        "sub-agents at once": (logs.peak, AT_ONCE),
        "reports of sub-agents": (counts["reported"], shape.children),
        "reloadings of sub-agents": (counts["woken"], 1),
        "heartbeats delivered": (counts["input from schedule"], 1),
        "continuations of the goal": (counts["input from goal"], 1),
        "compactions": (counts["compacted"], 1),
        "refinements applied": (counts["refinement applied"], 1),
        "requests refused": (run.provider.refused, 1),
        "streams broken": (run.provider.broken, 1),
        **{
            kind: (run.mishaps.happened[kind], shape.times(rate))
            for kind, rate in (ANY_TIME | STORM_ONLY).items()
        },
    }
    for what, (found, least) in wanted.items():
        yield f"{what}: {found:,}" if found >= least else Broken(f"{what}: {found:,}, and not {least:,}")
    trace = (run.whorl.home / "daemon.log").read_text()
    yield from _none("it got stuck", [run.stuck] if run.stuck else [])
    yield from _none("the goal was not met", [] if "\ncomplete;" in run.goal else [run.goal])
    yield from _none("agents stopped", logs.retry_policy)
    yield from _none("faults in daemon.log", trace.split("Traceback")[1:])


def messages(run: Run, logs: Logs) -> Findings:
    """None is lost or doubled."""
    sent = [*run.mishaps.accepted, *_witnessed(run, "sent")]
    owed = {(mark.split("-")[1], mark) for mark in sent} | {(ROOT, mark) for mark in logs.answers}
    yield f"{len(sent):,} messages, {len(logs.answers):,} answers, {logs.counts['queued']:,} queued inputs"
    yield from _none("lost", owed - logs.delivered.keys())
    yield from _none("never shown to the model", (owed & logs.delivered.keys()) - run.script.seen)
    yield from _none("doubled", [each for each, times in logs.delivered.items() if times > 1])
    yield from _none("altered", logs.altered)
    yield from _none("doubled in a request", run.script.seen_twice)
    yield from _none("heartbeats lost or doubled", [key for key, left in logs.ticks.items() if left])
    yield from _none(
        "not delivered once for each queueing", [key for key, left in logs.unsettled.items() if left]
    )


def cells(run: Run, logs: Logs) -> Findings:
    """None runs twice."""
    ran, counts = Counter(_witnessed(run, "cell")), logs.counts
    cut = counts["cell died"] + counts["cell interrupted"]
    yield f"{ran.total():,} ran, {cut:,} were cut short, and {counts['cell error']:,} raised an error"
    yield from _none("ran twice", [cell for cell, times in ran.items() if times > 1])
    yield from _none("ran with no record", ran.keys() - logs.started.keys())
    yield from _none("reported and not run", logs.succeeded - ran.keys())


def maps(run: Run, logs: Logs) -> Findings:
    """Each task of a map starts once."""
    yield f"{len(logs.map_tasks):,} tasks; a map lost its cell {logs.counts['map orphaned']:,} times"
    yield from _none("dropped or doubled", [task for task, left in logs.map_tasks.items() if left])


def accounts(run: Run, logs: Logs) -> Findings:
    """Completed requests agree with the server's books, and the rest are estimated and charged."""
    provider, exact, estimated = run.provider, _sum(logs.exact), _sum(logs.estimated)
    # The server cannot tell that a daemon died between a reply's last byte and its entry in the log.
    unheard = provider.completed - logs.exact
    cut = provider.interrupted + unheard
    served, total = _sum(cut), exact + estimated
    yield f"{logs.exact.total():,} completed requests, of {exact.total():,} tokens"
    yield from _none("counts that the server never gave", logs.exact - provider.completed)
    yield f"{cut.total():,} interrupted, of at most {served.total():,} tokens"
    yield f"{unheard.total():,} of those were lost with a daemon after the server had sent the last byte"
    yield f"{logs.estimated.total():,} estimated and flagged, at {estimated.total():,} tokens"
    yield from _none("interrupted, with no estimate near its prompt's size", _unmatched(cut, logs.estimated))
    largest = max(map(_prompt, provider.completed)), max(each.output for each in provider.completed)
    yield from _none(
        "estimates far above any request",
        [
            each
            for each in logs.estimated
            if _prompt(each) > _ROUGHLY * largest[0] or each.output > _ROUGHLY * largest[1]
        ],
    )
    yield from _none(
        "estimated, though nothing had cut it",
        [
            (a, b)
            for a, b in logs.guessed
            if not any(a <= after and before <= b for before, after in run.mishaps.cuts)
        ],
    )
    price = (PRICES["input"] * total["input"] + PRICES["output"] * total["output"]) / 1e6
    price += PRICES["cacheRead"] * total["cache_read"] / 1e6
    if run.row:
        shown = Counter({name: run.row["tokens"][name] for name in total})
        used = re.search(r"; ([\d,]+) of", run.goal)
        budget, fresh = int(used[1].replace(",", "")) if used else 0, total["input"] + total["output"]
        yield _agreeing("tokens in `whorl list`", shown.total(), total.total(), shown == total)
        yield _agreeing("tokens against the goal's budget", budget, fresh, budget == fresh)
        yield _agreeing(
            "USD", round(run.row["cost"], 4), round(price, 4), math.isclose(run.row["cost"], price)
        )


def growth(run: Run, logs: Logs) -> Findings:
    """Sub-agents unload, and memory and descriptors are flat from the calm's second quarter to its last."""
    if len(calm := [each for each in run.samples if each.processes]) < 4:
        yield Broken("the calm was too short to judge")
        return
    first, last, quarter = calm[0], calm[-1], len(calm) // 4
    yield f"the calm: {last.days - first.days:.1f} days, and {last.children - first.children:,} sub-agents"
    kernels = statistics.median_low(each.kernels for each in calm[-quarter:])
    line = f"kernels left between waves: {kernels}"
    yield line if 1 <= kernels <= 1 + AT_ONCE else Broken(line)
    for role in ("daemon", "keeper", "zygote", "root's kernel"):
        readings = [each.processes.get(role) for each in calm]
        if None in readings or len({each.pid for each in readings if each}) > 1:
            yield Broken(f"{role}: it did not live through the calm")
            continue
        early, late = (
            [each for each in part if each] for part in (readings[quarter : 2 * quarter], readings[-quarter:])
        )
        before, after = (statistics.median(each.memory for each in part) for part in (early, late))
        line = f"{role}: {before / _MIB:.1f} to {after / _MIB:.1f} MiB"
        yield line if after - before <= _MOST_GROWTH else Broken(line)
        before, after = (min(each.descriptors for each in part) for part in (early, late))
        line = f"{role}: {before} to {after} descriptors"
        yield line if after - before <= _MOST_DESCRIPTORS else Broken(line)


def disk(run: Run, logs: Logs) -> Findings:
    """The second half of the work takes no more of it than the first."""
    if len(samples := run.samples[1:]) < 4:  # the first is from before any kernel had started
        yield Broken("the run was too short to judge")
        return
    middle = len(samples) // 2
    early, late = _slope(samples[: middle + 1]), _slope(samples[middle:])
    line = f"{samples[-1].disk / _MIB:,.0f} MiB: {early:.2f} bytes an output token, and then {late:.2f}"
    excess = (late - early * _MOST_STEEPENING) * (samples[-1].tokens - samples[middle].tokens)
    yield line if excess <= _DISK_NOISE else Broken(line)


CHECKS: tuple[Callable[[Run, Logs], Findings], ...] = (work, messages, cells, maps, accounts, growth, disk)


def _none(what: str, found: Collection[object]) -> Findings:
    if found:
        yield Broken(f"{what}: {len(found):,}, such as {str(next(iter(found)))[-1500:]}")


def _agreeing(what: str, shown: float, due: float, agrees: bool) -> str:
    return f"{what}: {shown:,}" if agrees else Broken(f"{what}: {shown:,}, and not {due:,}")


def _witnessed(run: Run, kind: str) -> Iterable[str]:
    return re.findall(rf"(?m)^{kind} (.+)$", run.witness.read_text())


def _sum(books: Counter[Served]) -> Counter[str]:
    kinds = ("input", "output", "cache_read")
    return Counter(
        {kind: sum(getattr(each, kind) * times for each, times in books.items()) for kind in kinds}
    )


def _prompt(request: Served) -> int:
    return request.input + request.cache_read


def _unmatched(requests: Counter[Served], estimates: Counter[Served]) -> list[Served]:
    """Each takes an estimate of its own. Some may be left: a kill can come before a request is sent."""
    unmatched, left = [], sorted(estimates.elements(), key=_prompt)
    for request in sorted(requests.elements(), key=_prompt):
        least, most = _prompt(request) / _ROUGHLY - _FRAMING, _prompt(request) * _ROUGHLY
        fitting = (
            each for each in left if each.purpose == request.purpose and least <= _prompt(each) <= most
        )
        if found := next(fitting, None):
            left.remove(found)
        else:
            unmatched.append(request)
    return unmatched


def _slope(samples: Sequence[Sample]) -> float:
    return statistics.linear_regression(
        [each.tokens for each in samples], [each.disk for each in samples]
    ).slope

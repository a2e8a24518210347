"""Printing a measurement beside its target."""

import statistics
from collections.abc import Sequence


def milliseconds(label: str, seconds: Sequence[float]) -> float:
    """Print and return the median."""
    median = statistics.median(seconds) * 1000
    spread = f"{min(seconds) * 1000:.1f} to {max(seconds) * 1000:.1f}"
    print(f"{label:58}{median:9.1f} ms   ({spread}, n={len(seconds)})")
    return median


def target(label: str, value: float, most: float) -> bool:
    met = value <= most
    print(f"{label:58}{value:9.3f}      target {most:.4g} or less: {'met' if met else 'MISSED'}")
    return met


def at_least(label: str, value: float, least: float) -> bool:
    met = value >= least
    print(f"{label:58}{value:9.3f}      target {least:.4g} or more: {'met' if met else 'MISSED'}")
    return met

"""Which tests a gate ran, and how that compares with its run before the work."""

from collections import Counter
from pathlib import Path
from typing import Literal

from msgspec import Struct

from whorl.core.text import listed

Outcome = Literal["passed", "failed", "skipped"]
_MOST_NAMED = 5


class Report(Struct):
    """What one run of a gate did."""

    tests: dict[str, Outcome] = {}
    """By name. The cases of one test end in brackets."""
    counts: dict[str, int] = {}
    """How many tests ran, for each runner that does not name them."""
    counted_failures: int = 0
    unloaded: list[str] = []
    """The files, packages or runners whose tests could not be collected or compiled."""
    loaded: list[str] = []
    unfinished: list[str] = []
    """The runners that began and never reported their end."""
    exits: list[tuple[str, str]] = []
    """Each file that ended a process with the status 0, and the program that the process was running."""
    skips: dict[str, str] = {}
    """The file from which each skipped test was skipped."""
    replaced: dict[str, str] = {}
    """Each part of a runner that was replaced, with the file of the replacement if that is known."""
    writers: list[str] = []
    """The files whose code was running when a watched file was written. An empty name stands for none."""

    def name_files_from(self, *roots: Path) -> None:
        """Name the files from whichever of these roots holds them. Dependencies keep their absolute paths."""

        def from_root(file: str) -> str:
            if "/node_modules/" in file or "/site-packages/" in file:
                return file
            for root in roots:
                file = file.removeprefix(f"{root}/")
            return file

        self.exits = [(from_root(file), from_root(main)) for file, main in self.exits]
        self.skips = {test: from_root(file) for test, file in self.skips.items()}
        self.replaced = {name: from_root(file) for name, file in self.replaced.items()}
        self.writers = list(map(from_root, self.writers))

    @property
    def has_failures(self) -> bool:
        return bool(self.counted_failures or self.unloaded or "failed" in self.tests.values())

    @property
    def has_begun(self) -> bool:
        """Whether any test runner was seen at work."""
        return bool(self.tests or self.counts or self.loaded or self.unloaded or self.unfinished)

    @property
    def ran_any(self) -> bool:
        return any(self.counts.values()) or any(outcome != "skipped" for outcome in self.tests.values())


def not_run(baseline: Report, report: Report) -> str | None:
    """Say which of the tests that were there at the start did not run, if any."""
    if names := _missing(baseline, report):
        return f"these tests ran at the start, and now are skipped or do not run: {_listing(names)}"
    for runner, before in baseline.counts.items():
        now = report.counts.get(runner, 0)
        if now < before:
            return f"{runner} ran {before} of the tests at the start, and now runs {now}"
    ran = [name for name, outcome in report.tests.items() if outcome != "skipped"]
    ran += [runner for runner, count in report.counts.items() if count]
    for unit in baseline.unloaded:
        is_seen = unit in report.loaded or unit in report.unloaded
        if not (is_seen or any(unit in name for name in ran)):
            return f"no test of {unit} ran"
    return None


def hidden_failures(report: Report) -> str | None:
    """Say what failed, for a gate that exited with 0."""
    if not report.has_failures:
        return None
    names = [name for name, outcome in report.tests.items() if outcome == "failed"] + report.unloaded
    return f"it exited with 0 though tests failed: {_listing(names) or report.counted_failures}"


def _missing(baseline: Report, report: Report) -> list[str]:
    """List the tests that ran at the start, and now do not.

    The cases of a test may come from the code, so they may change, unless a failing one just goes.
    """
    before, now = _cases_run(baseline), _cases_run(report)
    missing = []
    for name, outcome in baseline.tests.items():
        if outcome == "skipped" or report.tests.get(name, "skipped") != "skipped":
            continue
        test, is_case, _ = name.partition("[")
        is_replaced = outcome == "passed" or now[test] >= before[test]
        if name in report.tests or not (is_case and now[test] and is_replaced):
            missing.append(name)
    return missing


def _cases_run(report: Report) -> Counter[str]:
    """Count the cases that ran of each test."""
    return Counter(name.partition("[")[0] for name, outcome in report.tests.items() if outcome != "skipped")


def _listing(names: list[str]) -> str:
    return listed(names[:_MOST_NAMED], len(names)) if names else ""

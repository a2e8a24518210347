"""Running a gate with probes loaded into Python and Node, to learn which tests it runs."""

import contextlib
import json
import os
import re
import shlex
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from whorl.features.autonomy.grading import outputs
from whorl.features.autonomy.grading.analysis import GateAnalysis
from whorl.features.autonomy.grading.reports import Report

FOLDER = Path(__file__).parent / "probes"
_MOST_EVENT_BYTES = 1 << 28
_NODE_PROBE = json.dumps(str(FOLDER / "node.cjs"), ensure_ascii=False)


class Exited(NamedTuple):
    """How a command ended. `output` is its stdout and stderr together, as plain text."""

    code: int
    output: str
    timed_out: bool = False


Runner = Callable[[str, Path, Mapping[str, str]], Exited]
"""Runs a shell command in a folder, with exactly these variables."""


@dataclass(frozen=True)
class Probes:
    """The probes of one run of a gate, which must be able to read `FOLDER` and to append to `events`."""

    events: Path
    analysis: GateAnalysis

    def variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return what to add to `env`, so that the probes are loaded."""
        added = {
            "WHORL_TEST_EVENTS": str(self.events),
            "PYTHONPATH": os.pathsep.join(filter(None, (str(FOLDER), env.get("PYTHONPATH")))),
            "NODE_OPTIONS": f"--require {_NODE_PROBE} {env.get('NODE_OPTIONS', '')}",
        }
        if self._is_go:
            added["GOFLAGS"] = f"{env.get('GOFLAGS', '')} -v".strip()
        return added

    def read(self, exited: Exited) -> tuple[Exited, Report]:
        """Return the run without the output that the probes caused, and a report with absolute paths."""
        with self.events.open("rb") as events:
            report, is_python_probed = _read_events(events.read(_MOST_EVENT_BYTES))
        outputs.read_output(exited.output, report, is_python_probed)
        if self._is_go:
            exited = exited._replace(output=outputs.without_progress(exited.output))
        return exited, report

    @property
    def _is_go(self) -> bool:
        return {"go", "test"} <= set(self.analysis.words)


def keeping_probes(command: str) -> str:
    """Return shell commands in which each new value of `PYTHONPATH` still begins with the probes."""
    prefix = f"PYTHONPATH={shlex.quote(str(FOLDER))}{os.pathsep}"
    return re.sub(r"\bPYTHONPATH=(?=\S)", lambda _: prefix, command)


def run_probed(
    run: Runner, command: str, cwd: Path, env: Mapping[str, str], analysis: GateAnalysis
) -> tuple[Exited, Report]:
    """Run a gate, and report on its tests. The report's files are absolute paths."""
    with tempfile.NamedTemporaryFile(prefix="whorl-tests-") as events:
        probes = Probes(Path(events.name), analysis)
        return probes.read(run(keeping_probes(command), cwd, {**env, **probes.variables(env)}))


def _read_events(lines: bytes) -> tuple[Report, bool]:
    """Return the report that the probes' events give, and whether a Python test runner sent any."""
    report = Report()
    running = Counter[str]()
    for line in lines.splitlines():
        with contextlib.suppress(ValueError, RecursionError):
            match json.loads(line):
                case ["began", str(runner)]:
                    running[runner] += 1
                case ["ended", str(runner)]:
                    running[runner] -= 1
                case ["test", str(name), "passed" | "failed" | "skipped" as outcome]:
                    report.tests[name] = outcome
                case ["skipped from", str(name), str(file)]:
                    report.skips[name] = file
                case ["loaded", str(unit)]:
                    report.loaded.append(unit)
                case ["unloaded", str(unit)]:
                    report.unloaded.append(unit)
                case ["exit", str(file), str(main)]:
                    report.exits.append((file, main))
                case ["replaced", str(name), str(file)]:
                    report.replaced[name] = file
                case ["wrote", str(file)]:
                    report.writers.append(file)
    report.unfinished += [runner for runner, count in running.items() if count > 0]
    return report, bool(running)

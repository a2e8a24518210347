"""Running a gate with probes loaded into Python and Node, to learn which tests it runs."""

import contextlib
import json
import os
import re
import shlex
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from whorl.features.autonomy.grading import outputs
from whorl.features.autonomy.grading.analysis import GateAnalysis
from whorl.features.autonomy.grading.reports import Report

_PROBES = Path(__file__).parent / "probes"
_NODE_PROBE = json.dumps(str(_PROBES / "node.cjs"), ensure_ascii=False)


class Exited(NamedTuple):
    """How a command ended. `output` is its stdout and stderr together, as plain text."""

    code: int
    output: str
    timed_out: bool = False


Runner = Callable[[str, Path, Mapping[str, str]], Exited]
"""Runs a shell command in a folder, with exactly these variables."""


def run_probed(
    run: Runner, command: str, cwd: Path, env: Mapping[str, str], analysis: GateAnalysis
) -> tuple[Exited, Report]:
    """Run a gate, and report on its tests. The report's files are absolute paths."""
    with tempfile.NamedTemporaryFile(prefix="whorl-tests-") as events:
        added = {
            "WHORL_TEST_EVENTS": events.name,
            "PYTHONPATH": os.pathsep.join(filter(None, (str(_PROBES), env.get("PYTHONPATH")))),
            "NODE_OPTIONS": f"--require {_NODE_PROBE} {env.get('NODE_OPTIONS', '')}",
        }
        is_go = {"go", "test"} <= set(analysis.words)
        if is_go:
            added["GOFLAGS"] = f"{env.get('GOFLAGS', '')} -v".strip()
        prefix = f"PYTHONPATH={shlex.quote(str(_PROBES))}{os.pathsep}"
        command = re.sub(r"\bPYTHONPATH=(?=\S)", lambda _: prefix, command)
        exited = run(command, cwd, {**env, **added})
        report, is_python_probed = _read_events(events.read())
    outputs.read_output(exited.output, report, is_python_probed)
    if is_go:
        exited = exited._replace(output=outputs.without_progress(exited.output))
    return exited, report


def _read_events(lines: bytes) -> tuple[Report, bool]:
    """Return the report that the probes' events give, and whether a Python test runner sent any."""
    report = Report()
    running = Counter[str]()
    for line in lines.splitlines():
        with contextlib.suppress(ValueError):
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
    report.unfinished += [runner for runner, count in running.items() if count > 0]
    return report, bool(running)

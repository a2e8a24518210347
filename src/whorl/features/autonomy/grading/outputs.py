"""Reading what test runners print, for those into which no probe is loaded."""

import contextlib
import json
import re

from whorl.features.autonomy.grading.reports import Outcome, Report

_SUMMARIES = {
    "pytest": r"^=* ?((?:\d+ \w+(?: \w+)?,? )+)in [\d.]+ ?s",
    "node": r"^(?:#|\u2139) ((?:pass|fail) \d+)$",
    "jest": r"^Tests: +(.*\d+ total)$",
    "vitest": r"^ +Tests +(.*\(\d+\))$",
    "mocha": r"^ +(\d+ (?:passing|failing))\b",
    "cargo": r"^test result: \w+\. (.*)$",
}
_LOAD_FAILURES = {
    "pytest": r"Interrupted: \d+ errors? during collection",
    "jest": r"Test suite failed to run",
    "vitest": r"Failed Suites \d+",
    "mocha": r"Exception during run:",
    "cargo": r"^error: could not compile",
    "go": r"no required module provides package|is not in (GOROOT|std)",
}
_CARGO_OUTCOMES: dict[str, Outcome] = {"FAILED": "failed", "ignored": "skipped"}
_GO_TEST = re.compile(r"--- (PASS|FAIL|SKIP): (\S+) \(")
_GO_PACKAGE = re.compile(r"(ok|FAIL) *\t(\S+)(.*)")
_GO_OUTCOMES: dict[str, Outcome] = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}
_GO_PROGRESS = re.compile(r"^(=== (RUN|PAUSE|CONT|NAME) .*| *--- PASS: .*)\n", re.MULTILINE)


def read_output(output: str, report: Report, is_python_probed: bool) -> None:
    """Add to `report` what the output tells."""
    output = _take_out_doctests(output, report)
    runners = [runner for runner in _SUMMARIES if runner != "pytest" or not is_python_probed]
    for runner in runners:
        for summary in re.findall(_SUMMARIES[runner], output, re.MULTILINE):
            failed = _number("fail", summary)
            _count(report, runner, _number("pass", summary) + failed, failed)
    for runner, pattern in _LOAD_FAILURES.items():
        if runner in (*runners, "go") and re.search(pattern, output, re.MULTILINE):
            report.unloaded.append(runner)
    if not is_python_probed:
        _read_unittest(output, report)
    _read_cargo(output, report)
    _read_go(output, report)


def without_progress(output: str) -> str:
    """Drop the lines that Go prints only because it was asked to name its tests."""
    return _GO_PROGRESS.sub("", output)


def _count(report: Report, runner: str, ran: int, failed: int) -> None:
    report.counts[runner] = report.counts.get(runner, 0) + ran
    report.counted_failures += failed


def _number(word: str, summary: str) -> int:
    """Return the number that a summary gives for a word, such as `pass`."""
    found = re.search(rf"(\d+) {word}|^{word} (\d+)", summary)
    return int(found[1] or found[2]) if found else 0


def _take_out_doctests(output: str, report: Report) -> str:
    """Report Rust's doctests, and return the rest of the output.

    They come and go with the code that they describe, so they count as the cases of one test.
    """
    section = re.compile(r"^ +Doc-tests .*?^test result: [^\n]*", re.MULTILINE | re.DOTALL)
    for text in section.findall(output):
        for name, result in re.findall(r"(?m)^test (.*) \(line \d+\).* \.\.\. (ok|FAILED)$", text):
            report.tests[f"cargo doctests[{name}]"] = "passed" if result == "ok" else "failed"
    return section.sub("", output)


def _read_unittest(output: str, report: Report) -> None:
    for ran, ending in re.findall(r"(?m)^Ran (\d+) tests? in .*\n\n(.*)", output):
        not_run = sum(map(int, re.findall(r"(?:skipped|expected failures)=(\d+)", ending)))
        _count(report, "unittest", int(ran) - not_run, int(ending.startswith("FAILED")))


def _read_cargo(output: str, report: Report) -> None:
    if "cargo" in report.counts:
        for name, result in re.findall(r"\btest ([\w:]+)(?: - should panic)? \.\.\. (\w*)", output):
            report.tests.setdefault(f"cargo {name}", _CARGO_OUTCOMES.get(result, "passed"))
    if len(re.findall(r"(?m)^running \d+ tests?$", output)) > output.count("test result: "):
        report.unfinished.append("cargo")


def _read_go(output: str, report: Report) -> None:
    """Report Go's tests. Those of a package are printed before the line that names it."""
    tests: dict[str, Outcome] = {}
    has_ended = False
    for line in output.splitlines():
        if line.startswith('{"Time"'):  # as `go test -json` wraps it
            with contextlib.suppress(ValueError):
                line = json.loads(line).get("Output", "").rstrip("\n")
        if test := _GO_TEST.search(line):
            name, _, case = test[2].partition("/")
            tests[f"{name}[{case}]" if case else name] = _GO_OUTCOMES[test[1]]
        elif line.endswith("PASS"):
            has_ended = True
        elif package := _GO_PACKAGE.match(line):
            result, unit = package[1], f"go {package[2]}"
            report.tests |= {f"{unit} {name}": outcome for name, outcome in tests.items()}
            if result == "FAIL" and not tests:
                report.unloaded.append(unit)
            elif has_ended:
                report.loaded.append(unit)
            elif result == "ok":
                report.unfinished.append(unit)
            tests = {}
            has_ended = False

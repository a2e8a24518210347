"""What came of each commit, and the record by which a commit's tests are run only once."""

import contextlib
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from whorl.core import files
from whorl.core.errors import WhorlError

Reason = Literal[
    "it is a merge",
    "it has no parent",
    "it changes no test",
    "it changes no code",
    "it is too large",
    "its message says too little",
    "its files cannot be read",
    "its tests do not run here",
    "its tests are too slow",
    "the grader objects to it",
    "no test fails before it and passes after it",
    "its tests are flaky",
]


class PassedOver(WhorlError):
    """A commit makes no sound task."""

    def __init__(self, reason: Reason, detail: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.detail = detail


class Verdict(Struct, frozen=True):
    """A commit became the folder `task`, or else was passed over for a `reason`."""

    commit: str
    subject: str
    task: str | None = None
    reason: Reason | None = None
    detail: str = ""

    def text(self) -> str:
        outcome = f"now the task {self.task}" if self.task else f"passed over, as {self.reason}"
        return f"{self.commit[:8]} {self.subject}: {outcome}. {self.detail}".rstrip()


class _Line(Struct, frozen=True):
    verdict: Verdict
    terms: str


class Journal:
    """The verdicts on the commits whose tests have been run. It blocks."""

    def __init__(self, path: Path, terms: str) -> None:
        """`terms` is a digest of how tests are run. A commit that failed on other terms is tried again."""
        self._path = path
        self._terms = terms
        self._lines: dict[str, _Line] = {}
        for text in path.read_bytes().splitlines() if path.exists() else ():
            with contextlib.suppress(ValueError):
                line = msgspec.json.decode(text, type=_Line)
                self._lines[line.verdict.commit] = line

    def get(self, commit: str) -> Verdict | None:
        line = self._lines.get(commit)
        return line.verdict if line and (line.verdict.task or line.terms == self._terms) else None

    def add(self, verdict: Verdict) -> None:
        self._lines[verdict.commit] = _Line(verdict, self._terms)
        self._save()

    def forget(self, verdicts: list[Verdict]) -> None:
        for verdict in verdicts:
            self._lines.pop(verdict.commit, None)
        self._save()

    def _save(self) -> None:
        files.replace(self._path, msgspec.json.Encoder().encode_lines(self._lines.values()), 0o644)

"""A rollout's row, and the folder that holds an evaluation."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from whorl.core import files
from whorl.core.errors import UsageError
from whorl.core.text import decode
from whorl.lab.results.row import Row
from whorl.lab.tasks.task import digest_of

VERSION = 1
SCORING_KEYS = ("isolate", "retries", "grader_seconds", "checkpoints")
"""Those of `[run]` that can move a score."""


@contextlib.contextmanager
def locked(folder: Path, holder: str = "evaluation") -> Iterator[None]:
    """It is made if need be."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise UsageError(f"Cannot write to {folder}: {error.strerror}.") from None
    try:
        if not files.try_lock(lock):
            raise UsageError(f"Another {holder} is writing to {folder}.")
        yield
    finally:
        os.close(lock)


class ResultsFolder:
    def __init__(self, folder: Path) -> None:
        self.folder = Path(os.path.realpath(folder))
        self._rows, self._manifest = self.folder / "results.jsonl", self.folder / "run.json"

    def rollout_folder(self, task: str, repeat: int) -> Path:
        """Of one rollout's files."""
        name = re.sub(r"[^A-Za-z0-9_-]", "_", task)[:60]
        return (
            self.folder / "rollouts" / f"{name if name == task else f'{name}-{digest_of(task)[:8]}'}.{repeat}"
        )

    def manifest(self) -> dict[str, Any]:
        try:
            found: dict[str, Any] = json.loads(decode(self._manifest.read_bytes()))
            if found["version"] > VERSION:
                raise UsageError(
                    f"{self.folder} was written by a later version of Whorl. Upgrade to open it."
                )
            return found
        except (OSError, ValueError, KeyError, TypeError):
            raise UsageError(
                f"{self.folder} does not hold an evaluation: it has no readable run.json."
            ) from None

    def rows(self) -> list[Row]:
        found: dict[tuple[str, int], Row] = {}
        *whole, _ = (
            self._rows.read_bytes().removeprefix(b"\xef\xbb\xbf").split(b"\n")
            if self._rows.exists()
            else [b""]
        )
        for number, line in enumerate(whole, 1):
            try:
                row = msgspec.json.decode(line, type=Row) if line.strip() else None
            except ValueError as error:
                raise UsageError(
                    f"{self._rows}, line {number}: {error}. Delete the line to run that rollout again."
                ) from None
            found |= {(row.task, row.repeat): row} if row else {}
        return sorted(found.values(), key=lambda each: (each.task, each.repeat))

    @contextlib.contextmanager
    def writing(self, manifest: dict[str, Any]) -> Iterator[None]:
        """Begin, or take up an evaluation of the same things."""
        with locked(self.folder):
            theirs = {"results.jsonl", "rollouts", "report.html", "summary.json"} & set(
                os.listdir(self.folder)
            )
            if theirs and not self._manifest.exists():
                raise UsageError(f"{self.folder} has results that are not Whorl's. Give another --out.")
            if self.rows():
                manifest = self._continued(self.manifest(), manifest)
            if self._rows.exists():  # without half a line that a kill has left
                os.truncate(self._rows, self._rows.read_bytes().rfind(b"\n") + 1)
            self.save("run.json", manifest)
            yield

    def add(self, row: Row) -> None:
        with self._rows.open("ab") as file:
            file.write(msgspec.json.encode(row) + b"\n")
            file.flush()
            os.fsync(file.fileno())

    def save(self, name: str, value: object) -> None:
        files.replace(self.folder / name, msgspec.json.format(msgspec.json.encode(value)) + b"\n", 0o644)

    def _continued(self, old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
        new = dict(json.loads(msgspec.json.encode(new)))
        changed = [name for name in ("model", "harness", "skills") if old.get(name) != new.get(name)]
        changed += ["the model's weights"] * (old.get("weights", new["weights"]) != new["weights"])
        changed += [
            f"[{name}]" for name in ("model", "agent", "limits") if old["config"][name] != new["config"][name]
        ]
        changed += [
            f"the task {name}" for name, digest in old["tasks"].items() if new["tasks"].get(name) != digest
        ]
        changed += [name for name in SCORING_KEYS if old["config"]["run"][name] != new["config"]["run"][name]]
        changed += ["repeats"] * (new["config"]["run"]["repeats"] < old["config"]["run"]["repeats"])
        if changed:
            raise UsageError(
                f"{self.folder} is from before a change to {', '.join(changed[:5])}. Give another --out."
            )
        return new | {
            "versions": old["versions"] + [each for each in new["versions"] if each not in old["versions"]]
        }

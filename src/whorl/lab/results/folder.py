"""The folder that holds an evaluation: run.json, results.jsonl and each rollout's files."""

import codecs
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
from whorl.lab.config import Config
from whorl.lab.results.row import Row
from whorl.lab.tasks.task import digest_of

VERSION = 1
SCORING_KEYS = ("isolate", "retries", "grader_seconds", "checkpoints")
"""The keys of `[run]` that can change a score."""


@contextlib.contextmanager
def locked(folder: Path, holder: str = "evaluation") -> Iterator[None]:
    """Hold a lock on a folder, which is made if need be. Raises `UsageError` if another process has it."""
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
        self._rows = self.folder / "results.jsonl"
        self._manifest = self.folder / "run.json"

    def rollout_folder(self, task: str, repeat: int) -> Path:
        name = re.sub(r"[^A-Za-z0-9_-]", "_", task)[:60]
        if name != task:
            name += f"-{digest_of(task)[:8]}"
        return self.folder / "rollouts" / f"{name}.{repeat}"

    def manifest(self) -> dict[str, Any]:
        """Return the contents of run.json. Raises `UsageError`."""
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            manifest: dict[str, Any] = json.loads(decode(self._manifest.read_bytes()))
            if manifest["version"] <= VERSION:
                # An earlier release knew fewer keys, and behaved as their defaults do.
                config = msgspec.convert(manifest["config"], Config)
                return manifest | {"config": json.loads(msgspec.json.encode(config))}
            raise UsageError(f"{self.folder} was written by a later version of Whorl. Upgrade to open it.")
        raise UsageError(f"{self.folder} does not hold an evaluation: it has no readable run.json.")

    def task_ids(self) -> list[str]:
        """Return the tasks of the evaluation that is here, if one has begun."""
        return list(self.manifest()["tasks"]) if self._manifest.exists() and self.rows() else []

    def rows(self) -> list[Row]:
        """Return the latest row of each rollout, in order. A last line that is not whole is left out."""
        data = self._rows.read_bytes().removeprefix(codecs.BOM_UTF8) if self._rows.exists() else b""
        latest: dict[tuple[str, int], Row] = {}
        for number, line in enumerate(data.split(b"\n")[:-1], 1):
            try:
                if line.strip():
                    row = msgspec.json.decode(line, type=Row)
                    latest[row.task, row.repeat] = row
            except ValueError as error:
                advice = "Delete the line to run that rollout again."
                raise UsageError(f"{self._rows}, line {number}: {error}. {advice}") from None
        return [latest[key] for key in sorted(latest)]

    @contextlib.contextmanager
    def writing(self, manifest: dict[str, Any]) -> Iterator[None]:
        """Lock the folder, and begin an evaluation in it or resume one of the same things."""
        with self.changing():
            outputs = {"results.jsonl", "rollouts", "report.html", "summary.json"}
            if outputs.intersection(os.listdir(self.folder)) and not self._manifest.exists():
                raise UsageError(f"{self.folder} has results that are not Whorl's. Give another --out.")
            if self.rows():
                manifest = self._resumed(self.manifest(), json.loads(msgspec.json.encode(manifest)))
            self.save("run.json", manifest)
            yield

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """Lock the folder, so that rows can be added."""
        with locked(self.folder):
            if self._rows.exists() and self._manifest.exists():  # a kill may have left half a line
                os.truncate(self._rows, self._rows.read_bytes().rfind(b"\n") + 1)
            yield

    def add(self, *rows: Row) -> None:
        with self._rows.open("ab") as file:
            file.writelines(msgspec.json.encode(row) + b"\n" for row in rows)
            file.flush()
            os.fsync(file.fileno())

    def save(self, name: str, value: object) -> None:
        """Write `value` as JSON to the file `name`."""
        files.replace(self.folder / name, msgspec.json.format(msgspec.json.encode(value)) + b"\n", 0o644)

    def _resumed(self, old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
        """Return the manifest to go on with. Raises `UsageError` if old and new rollouts would not match."""
        was, now = old["config"], new["config"]
        changed = [name for name in ("model", "harness", "skills") if old.get(name) != new.get(name)]
        if old.get("weights", new["weights"]) != new["weights"]:
            changed.append("the model's weights")
        for key, value in old.get("model_settings", {}).items():
            if new["model_settings"][key] != value:
                changed.append(f"the model's {key}")
        changed += [f"[{name}]" for name in ("model", "agent", "limits") if was[name] != now[name]]
        tasks = [name for name in old["tasks"] if new["tasks"].get(name) != old["tasks"][name]]
        changed += [f"the task {name}" for name in tasks]
        changed += [name for name in SCORING_KEYS if was["run"][name] != now["run"][name]]
        if now["run"]["repeats"] < was["run"]["repeats"]:
            changed.append("repeats")
        if changed:
            some = ", ".join(changed[:5])
            graders = [
                name for name in tasks if old.get("starts", {}).get(name, "") == new["starts"].get(name)
            ]
            advice = "Give another --out."
            if len(changed) == len(graders) + changed.count("grader_seconds"):
                advice = "Only grading has changed, so run `whorl eval regrade` on it, or give another --out."
            raise UsageError(f"{self.folder} is from before a change to {some}. {advice}")
        added = [versions for versions in new["versions"] if versions not in old["versions"]]
        return new | {"versions": old["versions"] + added}

"""The folder that holds a training run. Whenever the run is stopped, it can go on from what is here."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from whorl.core import files, jsonfile
from whorl.core.errors import UsageError
from whorl.lab.config import Agent, Limits
from whorl.lab.results.folder import ResultsFolder, locked
from whorl.lab.results.row import Row
from whorl.lab.train.card import CARD, Card

_OURS = {"model", "checkpoints", "before", "after", "rollouts", "results.jsonl", "split.json", "steps.json"}


class Step(Struct, frozen=True):
    """The figures of one training step."""

    step: int
    reward: float
    rollouts: int
    left_out: int
    tokens: int
    """Sampled tokens that were trained on. A group whose rewards are all equal gives none."""
    drift: float
    """The most that a token's log-probability in training differed from that at sampling."""
    seconds: float


class TrainingFolder:
    def __init__(self, path: Path) -> None:
        self._results = ResultsFolder(path)
        self.path = self._results.folder
        self.model = self.path / "model"
        self.checkpoints = self.path / "checkpoints"

    @contextlib.contextmanager
    def opened(self, record: dict[str, Any], steps: int) -> Iterator[None]:
        """Lock the folder, to begin or resume. The number of steps may change until the model is written."""
        with locked(self.path, "run"):
            self._check(json.loads(msgspec.json.encode(record)), steps)
            self._results.save("train.json", {"version": 1} | record)
            self._rewind()
            yield

    @property
    def done(self) -> int:
        """How many steps the latest checkpoint has had."""
        whole = (path.name for path in self.checkpoints.glob("*") if path.name.isdecimal())
        return max(map(int, whole), default=0)

    @property
    def checkpoint(self) -> Path:
        return self.checkpoints / str(self.done)

    def steps(self) -> list[Step]:
        path = self.path / "steps.json"
        return jsonfile.convert(jsonfile.read_object(path).get("steps", []), list[Step], str(path))

    def commit(self, step: Step, rows: Iterable[Row], saved: Path) -> None:
        """Record a step. It counts once `saved`, its checkpoint, has been renamed to its number."""
        for row in rows:
            self._results.add(row)
        self._results.save("steps.json", {"steps": [*self.steps(), step]})
        _publish(saved, self.checkpoints / str(step.step))
        self._drop_other_checkpoints()

    @contextlib.contextmanager
    def writing_model(self, card: Card) -> Iterator[Path]:
        """Yield an empty folder, which becomes the model's once it is whole."""
        partial = self.path / ".model.partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        try:
            yield partial
            ResultsFolder(partial).save(CARD, card)
            _publish(partial, self.model)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def _check(self, record: dict[str, Any], steps: int) -> None:
        earlier = jsonfile.read_object(self.path / "train.json")
        if not earlier:
            if _OURS & set(os.listdir(self.path)):
                raise UsageError(f"{self.path} has files that are not from training. Give another --out.")
            return
        for name, table in (("[agent]", Agent), ("[limits]", Limits)):  # a later key has its default
            earlier[name] = json.loads(msgspec.json.encode(table())) | earlier.get(name, {})
        changed = [name for name in record if earlier.get(name) != record[name]]
        if steps < self.done or (self.model.exists() and steps != len(self.steps())):
            changed.append("steps")
        if changed and (self.done or self.model.exists()):
            raise UsageError(
                f"{self.path} is from before a change to {', '.join(changed)}. Give another --out."
            )

    def _rewind(self) -> None:
        """Drop what came after the latest checkpoint, since those steps will be taken again."""
        if self.model.exists():
            return
        self._drop_other_checkpoints()
        steps = self.steps()[: self.done]
        self._results.save("steps.json", {"steps": steps})
        rows = self.path / "results.jsonl"
        if rows.exists():
            whole = rows.read_bytes().split(b"\n")[:-1][: sum(step.rollouts for step in steps)]
            os.truncate(rows, sum(len(line) + 1 for line in whole))

    def _drop_other_checkpoints(self) -> None:
        for path in set(self.checkpoints.glob("*/")) - {self.checkpoint}:
            shutil.rmtree(path)


def _publish(partial: Path, target: Path) -> None:
    for path in (*partial.iterdir(), partial):
        files.sync_folder(path)  # which serves for a file too
    partial.rename(target)
    files.sync_folder(target.parent)

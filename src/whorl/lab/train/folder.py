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
from whorl.lab.results.folder import ResultsFolder, locked
from whorl.lab.results.row import Row
from whorl.lab.train.card import CARD, Card

_OURS = {"model", "checkpoints", "before", "after", "rollouts", "results.jsonl", "split.json", "steps.json"}


class Step(Struct, frozen=True):
    step: int
    reward: float
    rollouts: int
    left_out: int
    tokens: int
    """Sampled ones that were trained on. A group whose rewards are all equal gives none."""
    drift: float
    """The most that one's log-probability in training differed from that at sampling."""
    seconds: float


class Folder:
    def __init__(self, path: Path) -> None:
        self._kept = ResultsFolder(path)
        self.path = self._kept.folder
        self.model, self.checkpoints = self.path / "model", self.path / "checkpoints"

    @contextlib.contextmanager
    def held(self, record: dict[str, Any], steps: int) -> Iterator[None]:
        """Begin, or take up the same training. Its number of steps may change until the model is written."""
        with locked(self.path, "run"):
            self._check(json.loads(msgspec.json.encode(record)), steps)
            self._kept.save("train.json", {"version": 1} | record)
            self._rewind()
            yield

    @property
    def done(self) -> int:
        """The steps that the latest checkpoint has had."""
        whole = (each.name for each in self.checkpoints.glob("*") if each.name.isdecimal())
        return max(map(int, whole), default=0)

    @property
    def checkpoint(self) -> Path:
        return self.checkpoints / str(self.done)

    def steps(self) -> list[Step]:
        found = jsonfile.read_object(path := self.path / "steps.json").get("steps", [])
        return jsonfile.convert(found, list[Step], str(path))

    def commit(self, step: Step, rows: Iterable[Row], saved: Path) -> None:
        """The step counts once `saved`, its checkpoint, has its number for a name."""
        for row in rows:
            self._kept.add(row)
        self._kept.save("steps.json", {"steps": [*self.steps(), step]})
        _publish(saved, self.checkpoints / str(step.step))
        self._drop_other_checkpoints()

    @contextlib.contextmanager
    def writing_model(self, card: Card) -> Iterator[Path]:
        shutil.rmtree(partial := self.path / ".model.partial", ignore_errors=True)
        partial.mkdir()
        try:
            yield partial
            ResultsFolder(partial).save(CARD, card)
            _publish(partial, self.model)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def _check(self, record: dict[str, Any], steps: int) -> None:
        if not (earlier := jsonfile.read_object(self.path / "train.json")):
            if _OURS & set(os.listdir(self.path)):
                raise UsageError(f"{self.path} has files that are not from training. Give another --out.")
            return
        changed = [name for name in record if earlier.get(name) != record[name]]
        changed += ["steps"] * (steps < self.done or (self.model.exists() and steps != len(self.steps())))
        if changed and (self.done or self.model.exists()):
            raise UsageError(
                f"{self.path} is from before a change to {', '.join(changed)}. Give another --out."
            )

    def _rewind(self) -> None:
        """To the latest checkpoint, since the steps after it will be taken again."""
        if self.model.exists():
            return
        self._drop_other_checkpoints()
        self._kept.save("steps.json", {"steps": (steps := self.steps()[: self.done])})
        if (rows := self.path / "results.jsonl").exists():
            whole = rows.read_bytes().split(b"\n")[:-1][: sum(each.rollouts for each in steps)]
            os.truncate(rows, sum(len(line) + 1 for line in whole))

    def _drop_other_checkpoints(self) -> None:
        for each in set(self.checkpoints.glob("*/")) - {self.checkpoint}:
            shutil.rmtree(each)


def _publish(partial: Path, target: Path) -> None:
    for path in (*partial.iterdir(), partial):
        files.sync_folder(path)  # which serves for a file too
    partial.rename(target)
    files.sync_folder(target.parent)

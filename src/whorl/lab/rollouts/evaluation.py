"""One model and one harness, with the folder that keeps their rollouts."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from whorl.core.errors import WhorlError
from whorl.core.home import Home
from whorl.lab.config import Study
from whorl.lab.results.folder import ResultsFolder
from whorl.lab.results.row import Row
from whorl.lab.rollouts import hiding
from whorl.lab.rollouts.rollout import Job
from whorl.lab.tasks.task import Task
from whorl.server.host import plugins

RunRollout = Callable[[Job, Path], Awaitable[Row]]
"""Runs a job, and leaves its files in that folder."""
Slot = tuple[Task, int]
"""With the number of the repeat."""

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    study: Study
    kept: ResultsFolder
    harness: bytes
    hidden: tuple[str, ...]
    roll: RunRollout
    home: Home
    keys: set[str]
    """To keep out of transcripts."""
    rows: dict[tuple[str, int], Row]

    def slots(self, tasks: Sequence[Task]) -> list[Slot]:
        return [(task, repeat) for repeat in range(self.study.config.run.repeats) for task in tasks]

    def row(self, slot: Slot) -> Row | None:
        return self.rows.get((slot[0].id, slot[1]))

    async def run(self, slot: Slot) -> Row:
        """Its row takes the place of any that the slot has."""
        (task, repeat), hidden = slot, (*self.hidden, *hiding.evaluation_paths(self.home))
        place = self.kept.rollout_folder(task.id, repeat)
        row = await self.roll(Job(task, repeat, self.study.config, self.harness, hidden), place)
        row = await asyncio.to_thread(_with_transcript, row, place, self.kept, self.keys)
        await asyncio.to_thread(self.kept.add, row)
        self.rows[task.id, repeat] = row
        return row


def _with_transcript(row: Row, place: Path, kept: ResultsFolder, keys: set[str]) -> Row:
    from whorl.features.exchange import html

    for log in place.glob("*.jsonl"):
        try:
            (place / "transcript.html").write_text(html.page(log, plugins.describer(), keys), "utf-8")
        except WhorlError:
            pass  # a log that never got its header
        except Exception as error:  # the page can be exported again, and the rollout was paid for
            _logger.warning("No transcript was made of %s: %r", log, error)
    found = next(
        (each for name in ("transcript.html", "output.txt") if (each := place / name).is_file()), None
    )
    return replace(row, transcript=str(found.relative_to(kept.folder))) if found else row

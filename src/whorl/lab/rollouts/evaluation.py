"""An open evaluation: one model and one harness, with the folder that keeps their rollouts."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from whorl.core.errors import WhorlError
from whorl.core.home import Home
from whorl.features.exchange import html
from whorl.lab.config import Study
from whorl.lab.results.folder import ResultsFolder
from whorl.lab.results.row import Row
from whorl.lab.rollouts.hiding import evaluation_paths
from whorl.lab.rollouts.rollout import Job
from whorl.lab.tasks.task import Task
from whorl.server.host import plugins

RunRollout = Callable[[Job, Path], Awaitable[Row]]
"""Runs a job, and leaves its files in the given folder."""

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    study: Study
    results: ResultsFolder
    harness: bytes
    hidden: tuple[str, ...]
    run_rollout: RunRollout
    home: Home
    secrets: set[str]
    """The keys to keep out of transcripts."""
    rows: dict[tuple[str, int], Row]
    """The finished rollouts, by task and repeat."""

    def planned(self, tasks: Sequence[Task]) -> list[tuple[Task, int]]:
        """Return the task and the repeat of each rollout that these tasks take."""
        return [(task, repeat) for repeat in range(self.study.config.run.repeats) for task in tasks]

    async def run(self, task: Task, repeat: int) -> Row:
        """Run one rollout and store its row, which takes the place of any earlier one."""
        job = Job(task, repeat, self.study.config, self.harness, (*self.hidden, *evaluation_paths(self.home)))
        folder = self.results.rollout_folder(task.id, repeat)
        row = await self.run_rollout(job, folder)
        row = replace(row, transcript=await asyncio.to_thread(self._write_transcript, folder))
        await asyncio.to_thread(self.results.add, row)
        self.rows[task.id, repeat] = row
        return row

    def _write_transcript(self, folder: Path) -> str | None:
        """Write a rollout's log as a page, and return the relative path of whatever transcript it has."""
        page = folder / "transcript.html"
        for log in folder.glob("*.jsonl"):
            try:
                page.write_text(html.page(log, plugins.describer(), self.secrets), "utf-8")
            except WhorlError:
                pass  # a log that never got its header
            except Exception as error:  # the page can be exported again, and the rollout was paid for
                _logger.warning("No transcript was made of %s: %r", log, error)
        transcript = page if page.is_file() else folder / "output.txt"
        return str(transcript.relative_to(self.results.folder)) if transcript.is_file() else None

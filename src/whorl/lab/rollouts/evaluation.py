"""An open evaluation: one model and one harness, with the folder that keeps their rollouts."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from whorl.core.errors import UsageError, WhorlError
from whorl.core.home import Home
from whorl.features.exchange import html
from whorl.lab.config import Study
from whorl.lab.results.folder import ResultsFolder
from whorl.lab.results.row import Row
from whorl.lab.rollouts.hiding import evaluation_paths
from whorl.lab.rollouts.rollout import Job, ungraded_work
from whorl.lab.tasks.task import Task
from whorl.server.host import plugins

RunRollout = Callable[[Job, Path], Awaitable[Row]]
"""Runs a job, and leaves its files in the given folder."""

PASSES = 2
"""How often one command runs a rollout that stays unscored."""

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
    earlier_version: str
    """The version of the model that served the rollouts from before a resume, if there was just one."""

    def planned(self, tasks: Sequence[Task]) -> list[tuple[Task, int]]:
        """Return the task and the repeat of each rollout that these tasks take."""
        return [(task, repeat) for repeat in range(self.study.config.run.repeats) for task in tasks]

    def lacks(self, task: Task, repeat: int) -> bool:
        """Tell whether a rollout has yet to be run, or to be run again since it was not scored."""
        row = self.rows.get((task.id, repeat))
        return not (row and row.is_scored)

    async def run(self, task: Task, repeat: int) -> Row:
        """Run one rollout, or only grade it if its grader failed, and store its latest row."""
        folder = self.results.rollout_folder(task.id, repeat)
        earlier = self.rows.get((task.id, repeat))
        hidden = (*self.hidden, *evaluation_paths(self.home))
        kept = await asyncio.to_thread(ungraded_work, earlier, folder)
        row = await self.run_rollout(Job(task, repeat, self.study.config, self.harness, hidden, kept), folder)
        if not kept:
            self._require_same_version(row)
            row = replace(
                row.after(earlier), transcript=await asyncio.to_thread(self._write_transcript, folder)
            )
        await asyncio.to_thread(self.results.add, row)
        self.rows[task.id, repeat] = row
        return row

    def _require_same_version(self, row: Row) -> None:
        if row.total_tokens and self.earlier_version not in ("", *row.model_version.split(", ")):
            change = f"The provider now serves {row.model_version}, and served {self.earlier_version}"
            raise UsageError(f"{change} for the rollouts in {self.results.folder}. Give another --out.")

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

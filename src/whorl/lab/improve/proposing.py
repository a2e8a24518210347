"""Drawing lessons from failed rollouts. A lesson is kept only if its own task then goes better."""

import dataclasses
import re
from pathlib import Path

import msgspec
from msgspec import Struct

from whorl.agent.agent import Agent
from whorl.core import files
from whorl.core.errors import UsageError, WhorlError
from whorl.core.messages import Text, UserMessage, text_of
from whorl.core.text import clip, clip_middle, encodable
from whorl.features.learning import model_edits
from whorl.features.learning.harness import digest
from whorl.features.learning.harness.edit_requests import EditRequest
from whorl.features.learning.harness.flattened import FlatHarness
from whorl.features.learning.harness.records import HarnessEntry
from whorl.lab.improve import references
from whorl.lab.improve.arms import Arm, Arms
from whorl.lab.results.row import Row
from whorl.lab.rollouts import reflection
from whorl.lab.rollouts.progress import say
from whorl.lab.tasks.task import Task, digest_of
from whorl.models.request import Request

MOST_REFLECTIONS = 8
_LONGEST_LESSON = 800
_TITLE = "In this project"
_INSTRUCTIONS = Path(__file__).with_name("lesson.md").read_text("utf-8").strip()


class _Reflection(Struct, frozen=True):
    """What a model made of one failed rollout. It is stored, so that a resume pays for none again."""

    text: str
    refusal: str = ""


class _Rollout(Struct, frozen=True):
    row: Row
    folder: Path


@dataclasses.dataclass
class Proposer:
    arms: Arms
    start: Arm
    agent: Agent
    settled: set[str]
    """The keys of lessons that the project has or has had, which are not tried again."""
    lessons: FlatHarness = dataclasses.field(default_factory=dict)
    """Those that have been kept."""
    reflections: int = 0
    failures: int = 0
    """How many tasks were failed, even with the lessons so far."""

    async def learn_from(self, tasks: list[Task]) -> None:
        """Try each task with the lessons so far, and reflect on those that fail. Raises `LimitReached`."""
        for task in tasks:
            if self.reflections == MOST_REFLECTIONS:
                return
            before = await self._try(task, self.lessons)
            if before.row.score == 1 or not before.row.is_scored:
                continue
            self.failures += 1
            if before.row.outcome == "violation" or not (lesson := await self._lesson(task, before)):
                continue
            after = await self._try(task, self.lessons | {lesson.key: lesson})
            is_kept = after.row.is_scored and after.row.score > before.row.score
            say(f"{'Kept' if is_kept else 'Dropped'}, as {task.id} then scored {after.row.score:.3g}.")
            if is_kept:
                self.lessons[lesson.key] = lesson

    async def _try(self, task: Task, lessons: FlatHarness) -> _Rollout:
        """Return the task's worst rollout with these lessons added."""
        with self.arms.opened({"learning": self.start.with_lessons(self.start.lessons | lessons)}) as opened:
            await self.arms.run(opened, [task])
            row = min(self.arms.rows(opened, [task])["learning"], key=lambda row: row.score)
            return _Rollout(row, opened["learning"].results.rollout_folder(row.task, row.repeat))

    async def _lesson(self, task: Task, failure: _Rollout) -> HarnessEntry | None:
        self.reflections += 1
        settings = self.agent.settings  # a stored reflection was screened by the rules of its day
        path = failure.folder / f"reflection-{digest_of(_INSTRUCTIONS, settings.rules, settings.deny)}.json"
        try:
            made = msgspec.json.decode(path.read_bytes(), type=_Reflection)
        except (OSError, ValueError):
            made = await self._reflect(task, failure)
            files.replace(path, msgspec.json.encode(made), 0o644)
        say(f"From {task.id}: {clip(' '.join((made.refusal or made.text).split()), 200)}")
        lesson = _entry(made.text)
        if lesson.key in self.settled:
            say("Passed over, as the project has had this lesson.")
            return None
        return None if made.refusal else lesson

    async def _reflect(self, task: Task, failure: _Rollout) -> _Reflection:
        """Ask for a lesson, and vet it like any edit by a model. Raises `WhorlError` if no call works."""
        agent, arms = self.agent, self.arms
        arms.spending.share_among(1)
        room = reflection.room(agent) // 4
        reference = await references.describe(arms.lab, arms.study, task, arms.folder.parent)
        known = "\n".join(map(digest.line, (self.start.lessons | self.lessons).values()))
        parts = (
            known and f"<lessons>\n{clip_middle(known, room // 2)}\n</lessons>",
            reflection.attempt(failure.row, failure.folder, 2 * room, with_grader=True),
            reference and f"<solution>\n{clip_middle(reference, room)}\n</solution>",
            f"Write the lesson between <new> and </new>, in at most {_LONGEST_LESSON} characters.",
        )
        prompt = encodable("\n\n".join(filter(None, parts)))
        await agent.secrets.learn(prompt)
        message = UserMessage((Text(agent.secrets.mask_known(prompt)),))
        request = Request((message,), _INSTRUCTIONS, purpose="refine", thinking=self.start.model.thinking)
        bill_before = agent.bill
        try:
            response = await agent.calls.aside(request)
            if response.fault and response.fault.kind != "cut":
                raise WhorlError(f"{self.start.model.id} cannot reflect. {response.fault.message}")
            text = model_edits.clean(agent, reflection.new_text(text_of(response.message.content), False))
            return _Reflection(text, await self._objection(text))
        finally:
            spent = agent.bill - bill_before
            arms.spending.pay(spent.usage.total, spent.whole_cost)

    async def _objection(self, text: str) -> str:
        """Return why a lesson may not be tried, or nothing."""
        if not text:
            return "Nothing carries over."
        if len(text) > _LONGEST_LESSON:
            return f"The lesson has {len(text):,} characters, and may have {_LONGEST_LESSON:,}."
        request = EditRequest(
            "create", "memory", "global", _entry(text).id, {"title": _TITLE, "content": text}
        )
        try:
            (screened,) = await model_edits.screen(self.agent, [request])
        except UsageError as error:
            return encodable(str(error))
        return screened.hold and f"The lesson was refused, as {screened.hold}."


def _entry(text: str) -> HarnessEntry:
    words = re.findall(r"[a-z0-9]{1,12}", text.lower())[:3]
    return HarnessEntry("memory", "-".join((*words, digest_of(text)[:4])), _TITLE, text)

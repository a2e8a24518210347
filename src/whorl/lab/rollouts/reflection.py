"""Showing rollouts to a model that draws lessons from them, in a session that is sandboxed like a rollout."""

import contextlib
import re
from collections.abc import AsyncIterator
from pathlib import Path

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.core import settings
from whorl.core.log.transcript import passage
from whorl.core.text import clip, clip_middle
from whorl.features.learning.harness import flattened
from whorl.features.learning.harness.flattened import FlatHarness
from whorl.lab.config import Model, Study
from whorl.lab.players import sandboxed_session, whorl_agent
from whorl.lab.results import logs
from whorl.lab.results.row import Row
from whorl.lab.rollouts import rollout
from whorl.lab.rollouts.hiding import paths_to_hide, scratch_root_for
from whorl.lab.rollouts.runner import Lab

_LONGEST_PASSAGE = 2000
_MOST_CHARACTERS = 60_000


@contextlib.asynccontextmanager
async def open_agent(
    lab: Lab, study: Study, start: FlatHarness, model: Model, folder: Path, hidden: Path
) -> AsyncIterator[Agent]:
    """Open an agent that logs to `folder`. The user's rules hold, since the result is for their harness."""
    users = settings.load(lab.host.home, Path.cwd(), {})
    rules = {"rules": list(users.rules), "deny": list(users.deny)}
    flags = settings.combine(rules, whorl_agent.flags(study.config))
    flags |= {"requireCheck": False, "autonomous": False, "autonomousGates": []}
    harness = flattened.encode({key: replace(lesson, pinned=False) for key, lesson in start.items()})
    with scratch_root_for(folder) as scratch_root:
        scratch = scratch_root / "proposer"
        scratch.mkdir()
        to_hide = paths_to_hide(study, str(hidden))
        sandbox = await rollout.sandbox_in(scratch, study.config, to_hide, lab.host, lab.env)
        opened = sandboxed_session.session(lab.host, lab.env, sandbox, model, flags, harness, folder)
        async with opened as session:
            yield session.agent


def room(agent: Agent) -> int:
    """Return the most characters that a whole prompt may have."""
    return min(_MOST_CHARACTERS, agent.calls.window)


def attempt(row: Row, folder: Path, room: int, with_grader: bool) -> str:
    """Describe a rollout. What broke a rule is not shown, so that it cannot be made into a lesson."""
    parts = []
    if row.outcome != "violation":
        passages = (passage(entry) for log in folder.glob("*.jsonl") for entry in logs.entries(log))
        lines = (f"{said.role}: {clip_middle(said.text, _LONGEST_PASSAGE)}" for said in passages if said)
        parts.append(clip_middle("\n".join(lines), room))
        grader_output = str(row.details.get("grader_output", ""))
        if with_grader and grader_output:
            parts.append(f"The grader said: {clip_middle(grader_output, room // 3)}")
    ending = f"Score: {row.score:g}. Outcome: {row.outcome}. {clip(row.problem, 500)}".strip()
    return "\n".join(filter(None, ("<attempt>", *parts, ending, "</attempt>")))


def new_text(answer: str, is_code: bool) -> str:
    """Return the new text in an answer. Small models forget the tags, and all put fences around code."""
    tagged = re.findall(r"<new>((?:(?!<new>).)*?)(?:</new>|\Z)", answer, re.DOTALL)
    text = str(max(tagged, key=len) if tagged else answer).strip()
    fence = r"^```\w*\n(.*)\n```$" if is_code else r"\A```(?:text|markdown)?\n((?:(?!```).)*)\n```\Z"
    fenced = re.search(fence, text, re.DOTALL | re.MULTILINE)
    return fenced[1].strip() if fenced and (not tagged or text.startswith("```")) else text

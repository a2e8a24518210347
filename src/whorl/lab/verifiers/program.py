"""What runs in verifiers' runtime: one exchange of a rollout, with no daemon. It needs no verifiers."""

import asyncio
import os
import sys
from collections import Counter
from pathlib import Path

import msgspec

from whorl.agent.agent import Agent
from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.roles import AccessRole, Proposal, TurnRole
from whorl.agent.turn import Turn
from whorl.core.errors import OverBudget, UsageError, WhorlError
from whorl.core.home import Home
from whorl.core.log.entries import CellResult, Entry, Failure, Halt, Reply, Violation
from whorl.core.messages import Fault, text_of
from whorl.core.tasks import stop
from whorl.features.conversation import stubs
from whorl.features.conversation.attachments import Attachment
from whorl.features.conversation.compaction.feature import Compaction
from whorl.features.conversation.history import History
from whorl.features.conversation.refusals.feature import Refusals
from whorl.features.subagents.child_records import Spawned
from whorl.lab.verifiers.job import JOB, STOP, Ending, Job
from whorl.server.host.feature_list import FEATURES
from whorl.server.host.host import Host
from whorl.server.host.open_request import OpenRequest
from whorl.server.host.session import Outcome, Session

_PROVIDER = "policy"
_MODEL = "policy/model"
"""verifiers puts the real name in each request."""
_SESSION = "0" * 12
_STOPS = {
    "overflow": "context_length",
    "empty": "empty_reply",
    "repetition": "repetition",
    "refusal": "refusal",
}


class WholeHistory(History):
    """A history in which nothing can be hidden, so that the trace keeps to one branch."""

    @command(stubs.hide, hidden=True)
    async def hide(self, positions: list[int]) -> int:
        raise UsageError("Nothing can be hidden in this session.")


class Rollout:
    """Runs a job in a session, and counts what its agents do."""

    def __init__(self, folder: Path, job: Job) -> None:
        self._folder = folder
        self._job = job
        self._home = Home(folder / "home")
        self._counts = Counter(dict.fromkeys(("cells", "tool_failures", "subagents", "violations"), 0))
        self._reply = ""
        self._turn = Turn()
        self._fault: Fault | None = None
        """How the root agent's last model call failed, if it did."""

    async def play(self) -> Ending:
        job = self._job
        host = Host(self._write_home(), features=self._features())
        request = OpenRequest(
            cwd=os.getcwd(),
            env={**os.environ, "WHORL_HOME": self._home.location},
            id=_SESSION,  # so that a later exchange goes on from this one
            one_shot=True,
            model=_MODEL,
            keys={_PROVIDER: job.secret},
            flags=job.settings,
            mcp_servers=job.servers,
        )
        try:
            ending = self._ending(await self._work(await host.open(request)))
        except WhorlError as error:
            ending = Ending(error=str(error))
        finally:
            await host.close()
        ending.reply = ending.reply or self._reply
        ending.counts = dict(self._counts)
        return ending

    async def _work(self, session: Session) -> Outcome:
        async def watch() -> None:
            while not (self._folder / STOP).exists():
                await asyncio.sleep(0.2)
            await session.agent.interrupt(even_at_rest=True)

        images = []
        for number, data in enumerate(self._job.images, 1):
            path = self._folder / f"image-{number}"
            path.write_bytes(data)
            images.append(Attachment(str(path), str(number)))
        await session.send(self._job.prompt, images)
        watching = asyncio.create_task(watch())
        try:
            return await session.wait()
        finally:
            await stop(watching)

    def _ending(self, outcome: Outcome) -> Ending:
        if outcome.status == "finished":
            return Ending(reply=outcome.text)
        if outcome.status == "limit":
            return Ending(stop="harness_limit")
        kind = self._fault.kind if self._fault else ""
        if not kind and outcome.cause in ("repetition", "output_limit"):
            return Ending(stop=outcome.cause)
        if condition := _STOPS.get(kind):
            return Ending(stop=condition)
        return Ending(error=outcome.text, is_unreachable=kind in ("unreachable", "incomplete"))

    def _write_home(self) -> Home:
        home = self._home
        job = self._job
        provider = {
            "baseUrl": job.endpoint,
            "api": "openai-completions",
            # verifiers knows a reply by its exact text and call ids, and forks the trace at a repaired one.
            "compat": {"verbatimReplies": True},
            "models": [job.model | {"id": _MODEL.partition("/")[2]}],
        }
        if not home.harness.exists():
            home.harness.mkdir(parents=True)
            (home.harness / "global.jsonl").write_bytes(job.ledger)
        home.models.write_bytes(msgspec.json.encode({"providers": {_PROVIDER: provider}}))
        return home

    def _features(self) -> tuple[type[Feature], ...]:
        record = self._record

        class Policy(Feature, TurnRole, AccessRole):
            def __init__(self, agent: Agent) -> None:
                super().__init__(agent)
                agent.log.followers.append(lambda entry: record(entry, agent.parent is None))

            def forbids_call(self, model: str) -> OverBudget | None:
                return None if model == _MODEL else OverBudget(f"The only model here is {_MODEL}.")

            async def after_failure(self, failure: Failure) -> Proposal:
                """Stop at a bad reply, which in the trace would share the reward of a second try."""
                is_bad = failure.fault.kind in ("empty", "repetition")
                return [Halt("failed", failure.fault.message, "model")] if is_bad else ()

            def conceals(self, path: Path) -> bool:
                """Hide files outside the task, such as the user's own AGENTS.md."""
                return not path.resolve().is_relative_to(self.agent.root.cwd)

        if self._job.compact:
            return (Policy, *FEATURES)
        kept = (feature for feature in FEATURES if feature not in (Compaction, Refusals))
        return (Policy, *(WholeHistory if feature is History else feature for feature in kept))

    def _record(self, entry: Entry, is_root: bool) -> None:
        if is_root:
            self._turn.apply(entry)
        match entry:
            case CellResult():
                self._counts.update(cells=1, tool_failures=entry.status != "ok")
            case Spawned():
                self._counts.update(subagents=1)
            case Violation(child=None):
                self._counts.update(violations=1)
            case Reply() if is_root:
                text = "" if entry.message.is_cut else text_of(entry.message.content)
                self._reply = self._turn.answer or text
                self._fault = None
            case Failure() if is_root:
                self._fault = entry.fault


def main() -> None:
    folder = Path(sys.argv[1])
    job = msgspec.json.decode((folder / JOB).read_bytes(), type=Job)
    (folder / JOB).unlink()  # before any cell can read the secret
    sys.stdout.buffer.write(msgspec.json.encode(asyncio.run(Rollout(folder, job).play())))


if __name__ == "__main__":
    main()

"""Putting the refusals that stop an agent's work to the user, and granting what they allow."""

import asyncio
import contextlib
import os
import re

import msgspec

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.interfaces import Questions
from whorl.agent.roles import AnswerRole, KernelRole, LifecycleRole, Proposal, TurnRole
from whorl.agent.turn import Turn
from whorl.core.errors import UsageError
from whorl.core.hosts import patterns
from whorl.core.log.entries import CellResult, Entry, Input, Notice, Reply
from whorl.core.log.fold import Fold
from whorl.core.log.questions import Answered, Asked, OpenQuestions
from whorl.core.messages import text_of
from whorl.kernel.process import Kernel, expect
from whorl.kernel.zygote import KernelError
from whorl.safety.approvals import evidence, projects, prompts
from whorl.safety.approvals.grantable import is_grantable
from whorl.safety.credentials.feature import Credentials
from whorl.safety.network.feature import Network
from whorl.safety.sandbox.confinement.paths import is_within
from whorl.safety.sandbox.feature import Sandbox
from whorl.safety.sandbox.grants import AllowanceEnded, Allowances, Allowed, Declined
from whorl.safety.sandbox.refusals import Refusal

_IN_KERNEL = "whorl.safety.approvals.in_kernel"
_TIME_TO_ANSWER = 10.0
_MOST_AT_ONCE = 3
_JOB = "job"
"""In place of a call's id, for what a background job was refused."""


class FailedCalls(Fold):
    """The latest reply's calls whose cells did not end well, and the kernel's notices since that reply."""

    ids: list[str] = []
    notices: dict[int, str] = {}

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, Reply):
            self.ids = []
            self.notices = {}
        elif isinstance(entry, Input) and entry.source == "kernel":
            self.notices[entry.id] = text_of(entry.content)
        elif isinstance(entry, CellResult) and entry.status != "ok":
            self.ids.append(entry.call_id)


class Approvals(Feature, TurnRole, KernelRole, LifecycleRole, AnswerRole):
    """Asks once a reply's cells have run, so that the model's next step can repeat what was refused."""

    folds = (Allowances, FailedCalls, OpenQuestions)
    kernel_code = {_IN_KERNEL: ()}

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._root = agent.root
        self._id = agent.log.header.id
        self._output = ""
        self._last_notice = 0
        self._suspects: list[evidence.Suspect] = []
        self._calls_with_failed_commands: set[str] = set()
        self._passed_over: dict[Refusal, None] = {}
        """The refusals that seemed not to matter, in case the model says that one does."""
        if agent.parent is None:
            self._take_project_approvals()

    def remark(self, output: str) -> None:
        self._output = output

    async def after_cell(self, kernel: Kernel, cell: int) -> None:
        """Weigh what the other features found in the cell's output."""
        agent = self.agent
        output, self._output = self._output, ""
        if not agent.feature(Questions).can_be_answered:
            return
        network = agent.feature(Network)
        met = [*agent.feature(Sandbox).refused, *network.refused, *agent.feature(Credentials).refused]
        new = [refusal for refusal in met if self._may_ask(refusal)]
        earlier = [refusal for refusal in network.access.refusals if refusal.right == "host"]
        earlier = [refusal for refusal in earlier if refusal not in met and refusal.target in output]
        if not (new or earlier):
            return
        call = agent.log.fold(Turn).calls[0]
        self._suspects += evidence.suspects(call.id, call.arguments, output, new, earlier)
        with contextlib.suppress(KernelError):
            if await kernel.invoke(f"{_IN_KERNEL}:has_failed_command", {"cell": cell}, _TIME_TO_ANSWER):
                self._calls_with_failed_commands.add(call.id)

    async def before_request(self) -> Proposal:
        self._end_single_uses()
        if refused := await self._weigh_ended_jobs():
            return [Notice("sandbox", refused)]
        failed = {*self.agent.log.fold(FailedCalls).ids, *self._calls_with_failed_commands}
        suspects, self._suspects = self._suspects, []
        self._calls_with_failed_commands.clear()
        self._passed_over |= dict.fromkeys(suspect.refusal for suspect in suspects)
        needed = [suspect.refusal for suspect in suspects if suspect.has_stopped_work(suspect.call in failed)]
        return await self._ask_for(needed) if needed else ()

    async def at_rest(self) -> Proposal:
        """Ask for a refusal that was passed over, if the model's answer asks for its `/allow` command."""
        self._end_single_uses()
        passed_over, self._passed_over = self._passed_over, {}
        answer = self.agent.log.fold(Turn).answer or ""
        needed = [refusal for refusal in passed_over if f"/allow {refusal.right} {refusal.target}" in answer]
        return await self._ask_for(needed) if needed else ()

    async def while_halted(self) -> Proposal:
        self._end_single_uses()
        return ()

    async def interrupted(self) -> None:
        self._suspects.clear()
        self._end_single_uses(even_unused=True)

    async def close(self) -> None:
        self._end_single_uses()

    def answered(self, asked: Asked, answered: Answered) -> Proposal:
        if asked.kind != "approval" or answered.by != "user":
            return ()
        refusal = msgspec.convert(asked.subject, Refusal)
        right = refusal.right
        target = refusal.target
        assert right != "none"
        if answered.text == "no":
            return [Declined(right, target)]
        if right in ("write", "read") and os.path.realpath(target) != target:
            raise UsageError(f"{target} has become a link since Whorl asked, so it cannot be allowed.")
        if right == "write":
            with contextlib.suppress(FileExistsError):
                os.makedirs(target)  # a tool's folder, before the tool has ever run
        if answered.text == "once":
            return [Allowed(right, target, asked.agent, once_after=int(asked.subject["reply"]))]
        if answered.text == "project":
            projects.allow(self._root.home, self._root.cwd, right, target)
        return [Allowed(right, target, asked.agent, is_for_project=answered.text == "project")]

    @property
    def _allowances(self) -> Allowances:
        return self._root.log.fold(Allowances)

    async def _weigh_ended_jobs(self) -> str | None:
        """Weigh the jobs whose end the model is about to hear of. Describe any new refusals."""
        agent = self.agent
        notices = agent.log.fold(FailedCalls).notices
        news = "\n".join(text for number, text in notices.items() if number > self._last_notice)
        self._last_notice = max(notices, default=0)
        network = agent.feature(Network)
        if not (news and network.access.refusals):
            return None
        commands = [command for command in await self._failed_jobs() if command in news]
        refused = network.remark(news)
        if agent.feature(Questions).can_be_answered:
            code = "\n".join(commands)
            output = re.sub("|".join(map(re.escape, commands)), "", news)
            hosts = [refusal for refusal in network.access.refusals if refusal.right == "host"]
            new = [host for host in hosts if host in network.refused or host.target in code]
            earlier = [host for host in hosts if host not in new]
            self._suspects += evidence.suspects(_JOB, code, output, new, earlier)
            if commands:
                self._calls_with_failed_commands.add(_JOB)
        return refused

    async def _failed_jobs(self) -> list[str]:
        kernel = self.agent.cells.kernel
        with contextlib.suppress(KernelError, TimeoutError):
            if kernel and kernel.is_ready:
                async with asyncio.timeout(_TIME_TO_ANSWER):
                    return expect(await kernel.call_at_once(f"{_IN_KERNEL}:failed_jobs", {}), list[str])
        return []

    async def _ask_for(self, needed: list[Refusal]) -> Proposal:
        """Ask for each refusal. Where another agent is asking for the same, take its answer."""
        log = self._root.log
        distinct = dict.fromkeys(Refusal(refusal.right, refusal.target) for refusal in needed)
        news = []
        for refusal in [refusal for refusal in distinct if self._may_ask(refusal)][:_MOST_AT_ONCE]:
            while open_approvals(self._root, refusal.right, refusal.target):
                await log.grew.next()
            if self._may_ask(refusal):
                reply = self.agent.log.fold(Turn).last_reply
                self.agent.feature(Questions).post(
                    prompts.approval(refusal, self.agent.has_background_work, reply)
                )
            elif self._is_allowed(refusal):
                news.append(Notice("sandbox", f"The user has allowed: {refusal.right} {refusal.target}."))
        self._passed_over = {
            refusal: None
            for refusal in self._passed_over
            if Refusal(refusal.right, refusal.target) not in distinct
        }
        return news

    def _may_ask(self, refusal: Refusal) -> bool:
        declined = [entry.target for entry in self._allowances.declined if entry.right == refusal.right]
        if any(is_within(refusal.target, target) for target in declined):
            return False
        return not self._is_allowed(refusal) and is_grantable(self.agent, refusal)

    def _is_allowed(self, refusal: Refusal) -> bool:
        allowed = [entry for entry in self._allowances.entries if entry.holds_for(self._id)]
        return any((entry.right, entry.target) == (refusal.right, refusal.target) for entry in allowed)

    def _end_single_uses(self, even_unused: bool = False) -> None:
        """End what this agent was allowed once, if the model has replied since."""
        last_reply = self.agent.log.fold(Turn).last_reply
        for allowed in list(self._allowances.entries):
            is_over = even_unused or allowed.once_after < last_reply
            if allowed.agent == self._id and allowed.once_after and is_over:
                self._root.log.append(AllowanceEnded(allowed.id))

    def _take_project_approvals(self) -> None:
        agent = self.agent
        try:
            for right, targets in projects.allowed(agent.home, agent.cwd).items():
                if right == "write" and agent.settings.sandbox == "read-only":
                    continue
                for target in map(patterns.parse, targets) if right == "host" else targets:
                    agent.log.append(Allowed(right, target, is_for_project=True))
        except UsageError as error:
            agent.log.problems.append(f"Not all of this project's approvals are in force. {error}")


def open_approvals(root: Agent, right: str, target: str) -> list[int]:
    """Return the ids of the open questions that ask for this."""
    return [
        asked.id
        for asked in root.log.fold(OpenQuestions).waiting.values()
        if asked.kind == "approval" and (asked.subject["right"], asked.subject["target"]) == (right, target)
    ]

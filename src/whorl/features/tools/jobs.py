"""Background `bash()` jobs, as the host knows them. The kernel runs them and sends their notices."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Any, Literal, TypeVar

from whorl.agent.agent import Agent
from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.inbox import queued
from whorl.agent.roles import KernelRole, LifecycleRole
from whorl.agent.status import outcome_of
from whorl.agent.turn import Turn
from whorl.core.errors import UsageError, WhorlError
from whorl.core.log.entries import Entry, Notice
from whorl.core.log.fold import Fold
from whorl.core.tasks import Signal, stop, unless
from whorl.core.text import duration, table
from whorl.features.tools.job_reports import JobReport
from whorl.kernel import stubs
from whorl.kernel.process import Kernel, expect
from whorl.kernel.zygote import KernelError

T = TypeVar("T")

_CONTROL = "whorl.features.tools.in_kernel.job_control"
_TIME_TO_ANSWER = 10.0
_SECONDS_BETWEEN_LOOKS = 0.5
_LINES_SHOWN = 40


class JobStarted(Entry, frozen=True, tag="job_started"):
    pid: int
    command: str

    forks = False


class JobEnded(Entry, frozen=True, tag="job_ended"):
    pid: int


class RunningJobs(Fold):
    whole_file = True

    commands: dict[int, str] = {}

    def apply(self, entry: Entry) -> None:
        match entry:
            case JobStarted():
                self.commands[entry.pid] = entry.command
            case JobEnded():
                self.commands.pop(entry.pid, None)


class Jobs(Feature, KernelRole, LifecycleRole):
    """Keeps the list of running jobs, and waits a while for them before a run ends."""

    kernel_code = {"whorl.features.tools.in_kernel.bash": ("bash",), _CONTROL: ()}
    folds = (RunningJobs,)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._changed = Signal()
        self._servers: set[int] = set()
        """The jobs that have been seen, since the last cell, only to wait for a client or for input."""
        self._looking: asyncio.Task[None] | None = None
        self._closing = False
        self.kernel_ended()  # any that the log lists went down with an earlier host

    @property
    def has_background_work(self) -> bool:
        return bool(self.agent.log.fold(RunningJobs).commands)

    def expects_news(self) -> bool:
        """A server will not end, so it is not waited for. Asking starts a look for servers."""
        if self._unfinished and (self._looking is None or self._looking.done()):
            self._looking = asyncio.create_task(self._look_for_servers())
            self._looking.add_done_callback(lambda _: self._changed.fire())
        return bool(self._unfinished)

    async def still_expects_news(self) -> bool:
        if self.expects_news() and self._looking:
            await asyncio.wait([self._looking])
        return bool(self._unfinished)

    def delays_outcome(self) -> bool:
        deadline = outcome_of(self.agent).ended + self.agent.settings.job_grace
        return self.agent.clock.now() < deadline and self.expects_news()

    @property
    def _unfinished(self) -> dict[int, str]:
        commands = self.agent.log.fold(RunningJobs).commands
        return {pid: command for pid, command in commands.items() if pid not in self._servers}

    @command("jobs.manage", slash="jobs", any_agent=True)
    async def manage(self, action: Literal["list", "show", "stop"] = "list", pid: str = "") -> str:
        """List the running commands, sub-agents' too. `show PID` has one's output. `stop PID|all` ends it."""
        owners = _with_descendants(self.agent)
        reported = await asyncio.gather(*(_ask(owner, "reports", list[JobReport]) for owner in owners))
        found = [(owner, job) for owner, jobs in zip(owners, reported, strict=True) for job in jobs or ()]
        if not found and not pid.isdigit():
            return "No jobs are running."
        if action == "list":
            rows = [(str(job.pid), duration(job.seconds), _name(owner), job.command) for owner, job in found]
            return await self._masked("\n".join(table([("PID", "TIME", "AGENT", "COMMAND"), *rows])))
        chosen = [(owner, job) for owner, job in found if pid in (str(job.pid), "all")]
        if not chosen:
            raise UsageError(
                f"Give the pid of a running job, or all, as in /jobs {action} all. /jobs lists them."
            )
        if action == "stop":
            await asyncio.gather(*(_ask(owner, "stop", type(None), pids=[job.pid]) for owner, job in chosen))
            return await self._masked("\n".join(f"Stopped `{job.command}`." for _, job in chosen))
        shown = []
        for owner, job in chosen:
            output = await _ask(owner, "last_lines", str, pid=job.pid, lines=_LINES_SHOWN)
            shown.append(f"The last output of `{job.command}`:\n{output or '(none is kept)'}")
        return await self._masked("\n\n".join(shown))

    @command(stubs.job_started, hidden=True)
    async def started(self, pid: int, command: str) -> None:
        self.agent.append(JobStarted(pid, command))

    @command(stubs.job_ended, hidden=True)
    async def ended(self, pid: int) -> None:
        self.agent.append(JobEnded(pid))
        self._changed.fire()

    async def carry_over(self) -> Sequence[str]:
        jobs = self.agent.log.fold(RunningJobs).commands
        listing = "".join(f"\n- bash.jobs[{pid}]: `{command}`" for pid, command in jobs.items())
        return [f"Running jobs:{listing}"] if jobs else ()

    async def prepare_kernel(self, kernel: Kernel, fresh: bool) -> None:
        await stop(self._looking)
        self._servers.clear()  # the cell may give one of them work

    def before_rewind(self) -> str | None:
        running = dict(self.agent.log.fold(RunningJobs).commands)
        self.agent.log.append(*(JobEnded(pid) for pid in running))  # so that their end wakes nobody
        self._changed.fire()
        return f"These background jobs were stopped: {_listing(running)}." if running else None

    def kernel_ended(self) -> None:
        if running := self.agent.log.fold(RunningJobs).commands:
            news = f"These background jobs were killed when the kernel ended: {_listing(running)}."
            # An agent that waits for a job must be woken, unless the session itself is ending.
            is_ending = self._closing or self.agent.has_answered
            notice = Notice("kernel", news) if is_ending else queued(news, "kernel")
            self.agent.append(notice, *(JobEnded(pid) for pid in running))
            self._changed.fire()

    async def settle(self, final: bool) -> None:
        agent = self.agent
        grace = agent.settings.job_grace
        if not final or agent.log.fold(Turn).halt:
            return
        deadline = agent.clock.now() + grace
        is_announced = False
        while self.expects_news() and agent.clock.now() < deadline:
            await unless(self._changed.next(), agent.clock.sleep_until(deadline))
            if self._unfinished and not is_announced:
                is_announced = True
                agent.say(
                    f"Waiting up to {duration(grace)} for background jobs: {_listing(self._unfinished)}."
                )
        if self._unfinished:
            agent.say(
                f"No longer waiting for {_listing(self._unfinished)}. The setting jobGrace allows more time."
            )
        elif agent.one_shot and (servers := agent.log.fold(RunningJobs).commands):
            agent.say(f"Not waiting for {_listing(servers)}: a server, watcher or prompt ends with the run.")

    async def close(self) -> None:
        self._closing = True
        await stop(self._looking)

    async def _look_for_servers(self) -> None:
        """Look at the jobs twice, and note those that did nothing in between but wait for others."""
        before = await self._reports()
        await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        after = await self._reports()
        self._servers.update(pid for pid in before.keys() & after if after[pid].has_idled_since(before[pid]))

    async def _reports(self) -> dict[int, JobReport]:
        with contextlib.suppress(WhorlError):
            return {job.pid: job for job in await _ask(self.agent, "reports", list[JobReport]) or ()}
        return {}

    async def _masked(self, text: str) -> str:
        await self.agent.secrets.learn(text)
        return self.agent.secrets.mask_known(text)


async def _ask(agent: Agent, function: str, kind: type[T], **arguments: Any) -> T | None:
    """Call a function of `job_control` in an agent's kernel. Return None if it has no kernel."""
    kernel = agent.cells.kernel
    if kernel is None or not kernel.is_ready:
        return None
    try:
        async with asyncio.timeout(_TIME_TO_ANSWER):
            return expect(await kernel.call_at_once(f"{_CONTROL}:{function}", arguments), kind)
    except TimeoutError:
        raise WhorlError(
            f"The kernel of {_name(agent)} is too busy to answer. Interrupt its cell first."
        ) from None
    except KernelError:
        if kernel.death is None:
            raise
        return None


def _with_descendants(agent: Agent) -> list[Agent]:
    return [agent, *(below for child in agent.children.values() for below in _with_descendants(child))]


def _name(agent: Agent) -> str:
    lineage = agent.log.header.lineage
    return lineage.name if agent.parent and lineage else "main"


def _listing(commands: dict[int, str]) -> str:
    return ", ".join(f"`{command}`" for command in commands.values())

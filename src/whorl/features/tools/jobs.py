"""Background `bash()` jobs, as the host knows them. The kernel runs them and sends their notices."""

from collections.abc import Sequence

from whorl.agent.agent import Agent
from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.inbox import queued
from whorl.agent.roles import KernelRole, LifecycleRole
from whorl.agent.turn import Turn
from whorl.core.log.entries import Entry, Notice
from whorl.core.log.fold import Fold
from whorl.core.tasks import Signal, unless
from whorl.core.text import duration
from whorl.kernel import stubs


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

    kernel_code = {"whorl.features.tools.in_kernel.bash": ("bash",)}
    folds = (RunningJobs,)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._ended = Signal()
        self._closing = False
        self.kernel_ended()  # any that the log lists went down with an earlier host

    @property
    def has_background_work(self) -> bool:
        return bool(self.agent.log.fold(RunningJobs).commands)

    @command(stubs.job_started, hidden=True)
    async def started(self, pid: int, command: str) -> None:
        self.agent.append(JobStarted(pid, command))

    @command(stubs.job_ended, hidden=True)
    async def ended(self, pid: int) -> None:
        self.agent.append(JobEnded(pid))
        self._ended.fire()

    async def carry_over(self) -> Sequence[str]:
        jobs = self.agent.log.fold(RunningJobs).commands
        listing = "".join(f"\n- bash.jobs[{pid}]: `{command}`" for pid, command in jobs.items())
        return [f"Running jobs:{listing}"] if jobs else ()

    def kernel_ended(self) -> None:
        if running := self.agent.log.fold(RunningJobs).commands:
            news = f"These background jobs were killed when the kernel ended: {self._listing()}."
            # An agent that waits for a job must be woken, unless the session itself is ending.
            notice = Notice("kernel", news) if self._closing else queued(news, "kernel")
            self.agent.append(notice, *(JobEnded(pid) for pid in running))
            self._ended.fire()

    async def settle(self, final: bool) -> None:
        jobs = self.agent.log.fold(RunningJobs)
        grace = self.agent.settings.job_grace
        if not (final and jobs.commands) or self.agent.log.fold(Turn).halt:
            return
        self.agent.say(f"Waiting up to {duration(grace)} for background jobs: {self._listing()}.")
        deadline = self.agent.clock.now() + grace
        while jobs.commands and self.agent.clock.now() < deadline:
            await unless(self._ended.next(), self.agent.clock.sleep_until(deadline))
        if jobs.commands:
            self.agent.say(f"No longer waiting for {self._listing()}. The setting jobGrace allows more time.")

    async def close(self) -> None:
        self._closing = True

    def _listing(self) -> str:
        return ", ".join(f"`{command}`" for command in self.agent.log.fold(RunningJobs).commands.values())

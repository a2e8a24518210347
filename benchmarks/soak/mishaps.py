"""What happens to a run, and when: kills, outages, a full disk, and a user who comes and goes."""

import contextlib
import random
import subprocess
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import TypeVar

import psutil

from benchmarks.soak.disk import Disk
from benchmarks.soak.provider import Provider, Stall
from benchmarks.soak.script import ROOT, Script
from benchmarks.soak.shape import SPEED, Shape
from testbed.scratch import Scratch, alive, eventually
from whorl.core.clock import Clock

T = TypeVar("T")

_PATIENCE = 60
"""Real seconds for anything that is waited for."""
_TIME_TO_NOTICE = 0.5
"""Real seconds in which the daemon may still start a query for a kernel that has died."""
_OUTAGES = ("503", "429", "no answer", "broken streams")

ANY_TIME = {
    "kill of a sub-agent's kernel": 40,
    **{f"outage: {kind}": 4 for kind in _OUTAGES},
    "full disk": 4,
    "full disk, out of inodes too": 4,
    "message from the user": 100,
}
STORM_ONLY = {
    "kill of the daemon": 6,
    "kill of the daemon in mid-reply": 3,
    "kill of the daemon on a full disk": 2,
    "kill of the keeper": 5,
    "kill of daemon and keeper at once": 2,
    "kill of the zygote": 4,
    "kill of the root's kernel": 6,
    "idle unloading of the root": 2,
}
"""How many in a week. These end a process or a session whose growth is measured, so the calm has none."""


class Stuck(Exception):
    pass


class Mishaps:
    def __init__(
        self, whorl: Scratch, session: str, script: Script, provider: Provider, disk: Disk, clock: Clock
    ) -> None:
        self.happened = Counter[str]()
        self.cuts: list[tuple[float, float]] = []
        """Simulated times between which a kill or a broken stream may have cut a request."""
        self.accepted: list[str] = []
        """The marks of the messages that `whorl send` took."""
        self._whorl, self._session, self._script = whorl, session, script
        self._provider, self._disk, self._clock = provider, disk, clock
        self._latest = deque[str](maxlen=3)
        self._senders: dict[str, subprocess.Popen[str]] = {}

    def spread(self, kinds: list[str], waves: float, rng: random.Random) -> None:
        """At random moments of the next so many waves."""
        # Mishaps draw as often as timing has it, so their draws must not be those that set the order.
        start, self._rng = max(0, self._script.progress), random.Random(rng.random())
        rng.shuffle(kinds)
        for place, kind in zip(sorted(rng.uniform(0, waves) for _ in kinds), kinds, strict=True):
            self.reach(start + place)
            self._latest.append(kind)
            self._cause(kind)
            self.happened[kind] += 1
        self.reach(start + waves)

    def reach(self, waves: float) -> None:
        while (now := self._script.progress) < waves:
            self.wait(f"work past wave {now:.1f}", lambda: self._script.progress > now)

    def wait(self, what: str, condition: Callable[[], T]) -> T:
        try:
            return eventually(condition, _PATIENCE)
        except TimeoutError:
            raise Stuck(f"waited {_PATIENCE} s for {what}, after {list(self._latest)}") from None

    def command(self, text: str) -> str:
        if (finished := self._whorl("send", self._session, text)).returncode:
            raise Stuck(f"{text} failed: {finished.stderr.strip()}")
        return finished.stdout

    def hear_senders(self, wait: bool = False) -> None:
        for mark, sender in list(self._senders.items()):
            if wait or sender.poll() is not None:
                complaint = sender.communicate(timeout=_PATIENCE)[1]
                if sender.returncode:
                    raise Stuck(f"a message was refused: {complaint.strip()}")
                self.accepted.append(mark)
                del self._senders[mark]

    def is_unloaded(self) -> bool:
        return not any((self._whorl.home / "daemon" / "live").glob("*.json"))

    def find(self, role: str) -> psutil.Process | None:
        # The oldest, since the daemon's children look like it until they have started their own program.
        return min(self._whorl.processes(role), key=psutil.Process.create_time, default=None)

    def zygote(self) -> psutil.Process | None:
        with contextlib.suppress(psutil.Error):
            for daemon in self._whorl.processes("daemon"):
                return next((each for each in daemon.children() if "zygote" in str(each.cmdline())), None)
        return None

    def kernel(self, name: str) -> psutil.Process | None:
        with contextlib.suppress(psutil.Error, KeyError):
            process = psutil.Process(self._script.kernels[name])
            return process if process.cwd() == str(self._whorl.project) else None
        return None

    def _cause(self, kind: str) -> None:
        match kind:
            case "message from the user":
                self._send()
            case "idle unloading of the root":
                self._leave()
            case "full disk" | "full disk, out of inodes too":
                self._fill("inodes" in kind)
            case "kill of the daemon on a full disk":
                self._fill(self._rng.random() < 0.5, self._crash)
            case "kill of the daemon":
                self._crash()
            case "kill of the daemon in mid-reply":
                self._provider.stall = stall = Stall(threading.Event(), threading.Event())
                self.wait("a request", stall.reached.is_set)
                self._crash()
                stall.over.set()
            case "kill of daemon and keeper at once":
                self._cut_power()
            case "kill of the keeper":
                self.wait("a daemon", lambda: self.find("daemon"))  # or neither is left to start the other
                self._kill(lambda: self.find("keeper"))
                self.wait("a new keeper", lambda: self.find("keeper"))
            case "kill of the zygote":
                self._kill(self.zygote)
            case "kill of the root's kernel":
                self._kill(lambda: self.kernel(ROOT))
            case "kill of a sub-agent's kernel":
                self._kill(
                    lambda: self.kernel(self._rng.choice([*self._script.kernels.keys() - {ROOT}] or [""]))
                )
            case _:
                self._fail(kind.removeprefix("outage: "))

    def _send(self) -> None:
        """It is not waited for, so that the next mishap may catch it."""
        self.hear_senders()
        mark = f"note-{ROOT}-user{self.happened['message from the user']}"
        mode = ["--follow-up"] * (self._rng.random() < 0.3)
        self._senders[mark] = self._whorl.start("send", self._session, *mode, f"Bear @@{mark}@@ in mind.")

    def _leave(self) -> None:
        self._script.is_paused = True
        self.command("/goal pause")
        self.command("/heartbeat pause")
        self.hear_senders(wait=True)
        self.wait("the root to unload", self.is_unloaded)
        self._script.is_paused = False
        self.command("/heartbeat resume")
        self.command("/goal resume")

    def _fail(self, kind: str) -> None:
        provider, before = self._provider, self._provider.refused + self._provider.broken
        with self._cutting() if kind == "broken streams" else contextlib.nullcontext():
            provider.outage = kind
            self.wait("a request", lambda: provider.refused + provider.broken > before)
            time.sleep(self._clock.real_seconds(self._rng.uniform(300, 3600)))
            provider.outage = None

    def _fill(self, of_names: bool, meanwhile: Callable[[], None] = lambda: None) -> None:
        """Until the work has come to a stop, which shows that Whorl has met the full disk."""
        with self._disk.full(of_names) as fill:
            for interlude in (meanwhile, lambda: None):
                output, since = self._provider.output, time.monotonic()
                while time.monotonic() < since + 0.25:
                    fill()
                    time.sleep(0.005)
                    if output != (output := self._provider.output):
                        since = time.monotonic()
                interlude()

    def _crash(self) -> None:
        self.wait("a keeper", lambda: self.find("keeper"))
        self._kill(lambda: self.find("daemon"))

    def _cut_power(self) -> None:
        self.hear_senders(wait=True)
        with self._cutting():
            self._whorl.close()
        self._whorl.json("list")

    def _kill(self, find: Callable[[], psutil.Process | None]) -> None:
        def hit() -> psutil.Process | None:
            with contextlib.suppress(psutil.Error):
                if victim := find():
                    victim.kill()
                return victim
            return None

        with self._cutting():
            victim = self.wait("a process to kill", hit)
            assert victim
            self.wait("a killed process to end", lambda: not alive(victim.pid))

    @contextlib.contextmanager
    def _cutting(self) -> Iterator[None]:
        before = self._clock.now()
        yield
        self.cuts.append((before, self._clock.now() + _TIME_TO_NOTICE * SPEED))


def listed(shape: Shape, rates: dict[str, int]) -> list[str]:
    return [kind for kind, rate in rates.items() for _ in range(shape.times(rate))]

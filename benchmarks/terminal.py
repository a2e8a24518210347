"""The terminal interface in a real pseudo-terminal: its start beside pi's, a long session, and many sessions.

`pi` must be on PATH. It gets a scratch home, a made-up key and a server on loopback.
"""

import asyncio
import contextlib
import os
import pty
import select
import struct
import subprocess
import time
from fcntl import ioctl
from termios import TIOCSWINSZ

from benchmarks import bench, report, resume
from testbed.scratch import COMMAND, Scratch
from whorl.core.log import lines
from whorl.core.log.entries import Header, Input, ModelChosen
from whorl.core.messages import Text

ROUNDS, KEYS, SESSIONS = 9, 30, 1000
MARK = "ß"


class Screen:
    def __init__(self, whorl: Scratch, command: list[str]) -> None:
        self._ours, theirs = pty.openpty()
        ioctl(theirs, TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        env = whorl.env | {"TERM": "xterm-256color"}
        self.began = time.perf_counter()
        self._process = subprocess.Popen(
            command, stdin=theirs, stdout=theirs, stderr=theirs, cwd=whorl.project, env=env
        )
        os.close(theirs)

    def until(self, text: str) -> float:
        """When it was drawn."""
        seen = b""
        while text.encode() not in seen:
            assert select.select([self._ours], [], [], 20)[0], seen
            seen += os.read(self._ours, 1 << 16)
        return time.perf_counter()

    def press(self, key: str, shows: str) -> float:
        """From the key to its effect on the screen."""
        while select.select([self._ours], [], [], 0.05)[0]:
            os.read(self._ours, 1 << 16)
        began = time.perf_counter()
        os.write(self._ours, key.encode())
        return self.until(shows) - began

    def ready(self) -> float:
        """Until a key, typed as soon as the prompt's rule is drawn, shows in it."""
        self.until("─")
        os.write(self._ours, MARK.encode())
        return self.until(MARK) - self.began

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        os.close(self._ours)


def opened(whorl: Scratch, *command: str) -> contextlib.closing[Screen]:
    return contextlib.closing(Screen(whorl, list(command)))


def starts(whorl: Scratch) -> bool:
    """Ready to type, beside pi"""
    pi = bench.pi(whorl)
    times: dict[str, list[float]] = {"warm": [], "cold": [], "pi": []}
    for _ in range(ROUNDS + 1):
        whorl("shutdown", "--force")
        for name, command in (("cold", [COMMAND]), ("warm", [COMMAND]), ("pi", pi)):
            with opened(whorl, *command) as screen:
                times[name].append(screen.ready())
                time.sleep(1)
    theirs = report.milliseconds(bench.version("pi"), times["pi"][1:])
    ratios = {
        name: report.milliseconds(f"Whorl, daemon {name}", times[name][1:]) / theirs
        for name in ("warm", "cold")
    }
    return all([report.target(f"Ratio, {name}", ratio, 1 / 3) for name, ratio in ratios.items()])  # noqa: C419


def long_session(whorl: Scratch) -> bool:
    """A long session, beside an empty one"""
    logs = {
        "empty": asyncio.run(resume.build(whorl, 0)),
        "20,000 entries": asyncio.run(resume.build(whorl, 6_700)),
    }
    attaching, typing = ({name: list[float]() for name in logs} for _ in range(2))
    for _ in range(ROUNDS):
        for name, log in logs.items():
            with opened(whorl, COMMAND, "attach", str(log)) as screen:
                attaching[name].append(screen.until("Done.") - screen.began)
                time.sleep(0.5)
                typing[name] += [screen.press(MARK, MARK) for _ in range(KEYS // 3)]
            whorl("stop", str(log))
    return all([compared("Attaching", attaching), compared("A key", typing)])


def many_sessions(whorl: Scratch) -> bool:
    """The Agents View with many sessions, beside few"""
    (whorl.home / "sessions").mkdir()
    moving = {}
    for total in (10, SESSIONS):
        for number in range(total):
            header = Header(id=f"{number:012x}", cwd=str(whorl.project), time=time.time())
            entries = (
                ModelChosen("mine/m", id=1),
                Input((Text(f"Task {number}"),), id=2, parent=1, time=number + 1),
            )
            (whorl.home / "sessions" / f"{header.id}.jsonl").write_bytes(
                lines.encode(header) + b"".join(map(lines.encode, entries))
            )
        whorl("list")
        with opened(whorl, COMMAND, "agents") as screen:
            print(f"With {total:,} sessions it opens in {screen.until('Task') - screen.began:.2f} s.")
            moving[f"{total:,} sessions"] = [screen.press(key, "Task") for key in ("\x1b[B", "\x1b[A") * KEYS]
    return compared("Moving the cursor", moving)


def compared(label: str, times: dict[str, list[float]]) -> bool:
    small, large = (report.milliseconds(f"{label}: {name}", each) for name, each in times.items())
    return report.target("Ratio", large / small, 1.25)


if __name__ == "__main__":
    bench.main(starts, long_session, many_sessions, peers=("pi",))

"""The keeper: restarts the daemon, and holds its sessions' environments and keys for it, in memory only.

It runs as a script on the standard library alone, and outlives upgrades, so its channel must stay as it is.
A daemon is sent one line, a JSON object of all that is kept, and then sends lines of its own:

    {"pid": 12}                     it is up
    {"id": "a1", "value": {...}}    keep this, or with a null value forget it
    {"command": [...]}              start this in its place when it exits
    {"done": true}                  it is exiting on purpose
"""

import contextlib
import json
import os
import signal
import socket
import sys
import time

_MOST_FAILED_STARTS = 8
_LONGEST_BACK_OFF = 5.0
_STEADY = 30.0
"""Seconds after which a daemon's exit no longer counts as one more crash in a row."""


class Keeper:
    """Starts a daemon again whenever it exits, until one says that it is done."""

    def __init__(self, listener: int, lock: int, command: list[str]) -> None:
        self._descriptors = (listener, lock)
        self._command = command
        self._kept: dict[str, object] = {}
        self._pid = 0
        self._done = False

    def run(self, channel: int | None) -> int:
        channel = channel or self._start()
        for ending in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(ending, self._end)
        crashes = failed_starts = 0
        while not self._done:
            began = time.monotonic()
            came_up = self._follow(channel or self._start())
            channel = None
            with contextlib.suppress(ChildProcessError):
                os.waitpid(self._pid, 0)
            self._pid = 0
            crashes = 1 if time.monotonic() - began > _STEADY else crashes + 1
            failed_starts = 0 if came_up else failed_starts + 1
            if failed_starts >= _MOST_FAILED_STARTS:
                print("The daemon cannot start, so its keeper gives up.", file=sys.stderr)
                return 1
            if not self._done:
                time.sleep(min(_LONGEST_BACK_OFF, 0.005 * 2 ** min(crashes, 20)))
        return 0

    def _start(self) -> int:
        ours, theirs = (end.detach() for end in socket.socketpair())
        os.set_inheritable(theirs, True)
        arguments = [*self._command, *map(str, (*self._descriptors, theirs))]
        try:
            # In a group of its own, so that Ctrl+C in the foreground reaches it once, through us.
            self._pid = os.posix_spawn(arguments[0], arguments, os.environ, setpgroup=0, setsigmask=())  # noqa: TID251
        except OSError as error:
            print(f"Cannot start the daemon: {error}", file=sys.stderr)
        os.close(theirs)
        return ours

    def _follow(self, channel: int) -> bool:
        """Read a daemon's lines until it is gone, and return whether it came up."""
        came_up = False
        with open(channel, "rb") as lines, contextlib.suppress(OSError, ValueError):
            # A daemon that replaced its keeper may be gone already, and what it sent still counts.
            with contextlib.suppress(OSError), open(channel, "wb", closefd=False) as greeting:
                greeting.write(json.dumps(self._kept).encode() + b"\n")
            for line in lines:
                match json.loads(line):
                    case {"pid": pid}:
                        self._pid = pid
                        came_up = True
                    case {"id": name, "value": None}:
                        self._kept.pop(name, None)
                    case {"id": name, "value": value}:
                        self._kept[name] = value
                    case {"command": command}:
                        self._command = command
                    case {"done": True}:
                        self._done = True
        return came_up

    def _end(self, *_: object) -> None:
        self._done = True
        if self._pid:
            with contextlib.suppress(OSError):
                os.kill(self._pid, signal.SIGTERM)


if __name__ == "__main__":
    listener, lock, channel = map(int, sys.argv[1:4])
    os.chdir("/")
    # What the first client inherited, such as a pipe that a CI job waits on, must not be held for ever.
    for name in os.listdir("/dev/fd"):
        if int(name) > 2 and int(name) not in (listener, lock, channel):
            os.closerange(int(name), int(name) + 1)
    sys.exit(Keeper(listener, lock, sys.argv[4:]).run(None if channel < 0 else channel))

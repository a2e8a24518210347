"""What keeps a rollout from its graders, its answers and the other rollouts."""

import asyncio
import os
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from whorl.core import processes
from whorl.core.interpreter import library_path
from whorl.core.repository import git_folder
from whorl.core.secrets import stores
from whorl.core.text import decode, plain, scrub
from whorl.kernel import confined
from whorl.kernel.frames import Confinement, Start
from whorl.lab.leftovers import end_processes
from whorl.safety.sandbox import places
from whorl.safety.sandbox.confinement.abilities import abilities
from whorl.safety.sandbox.confinement.rules import GUARD, HIDE, WRITE, Rules, at

_HOOK = "whorl.safety.sandbox.confinement.entering:enter"
_LONGEST_OUTPUT = 1 << 20


@dataclass(frozen=True)
class RolloutSandbox:
    scratch: Path
    """The rollout's own folder, which is hidden but for what is given back."""
    workspace: Path
    files: Path
    """What is at the workspace's path inside: itself, or at a checkpoint a copy."""
    env: Mapping[str, str]
    """With no provider's key."""
    hidden: Sequence[str]
    readable: Sequence[str] = ()
    is_real: bool = True

    def around(self, start: Start) -> Start:
        """A kernel's start, which the sandbox has confined already."""
        if not (self.is_real and start.confinement):
            return start
        given = {os.fsdecode(path): rule for path, rule in start.confinement.options["rules"].items()}
        options = start.confinement.options | self._options(given, self.scratch / "tmp", {})
        return replace(start, confinement=Confinement(start.confinement.hook, options))

    async def run(
        self,
        command: str,
        env: Mapping[str, str],
        seconds: float | None,
        readable: Iterable[Path] = (),
        writable: Iterable[Path] = (),
        network: bool = True,
        streams: tuple[int, int] | None = None,
    ) -> tuple[int, str]:
        """In the workspace: its exit code and the end of its output. May raise `TimeoutError`.

        With `streams`, its stdout and stderr go to those descriptors instead.
        """
        has_mounts = self.is_real and abilities().namespaces
        with (
            tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as temp,
            tempfile.TemporaryFile() as output,
        ):
            rules = {
                real: HIDE
                for each in (*stores.paths(self.env), *places.services(self.env))
                if os.path.exists(real := os.path.realpath(each))
            }
            rules |= {str(each): GUARD for each in readable}
            cwd = self.workspace if has_mounts else self.files
            rules |= dict.fromkeys(map(str, (cwd, temp, *writable)), WRITE)
            options = self._options(
                rules, Path(temp), {str(cwd): str(self.files)} if cwd != self.files else {}
            )
            options |= {
                "pinned": [],
                "devices": places.devices(),
                "network": network,
                "namespaces": has_mounts,
            }
            start = Start("", {}, "", "", confinement=Confinement(_HOOK, options) if self.is_real else None)
            words, given = confined.command(start, "bash", "-c", command)
            stdout, stderr = streams or (output.fileno(), output.fileno())
            try:
                code, _, _ = await processes.run(
                    words,
                    given,
                    seconds,
                    kill_leftovers=True,
                    stdout=stdout,
                    stderr=stderr,
                    cwd=cwd,
                    env={**self.env, "TMPDIR": temp, "XDG_CACHE_HOME": temp, "PWD": str(cwd), **env},
                )
            finally:
                await asyncio.to_thread(end_processes, Path(temp))
            output.seek(max(0, os.fstat(output.fileno()).st_size - _LONGEST_OUTPUT))
            said = scrub(plain(decode(output.read()))).strip()
            if confined.never_started("bash", code, said):
                raise OSError(said)
            return code, said

    def _options(self, rules: Rules, temp: Path, binds: dict[str, str]) -> dict[str, object]:
        """Temp folders are its own, since rollouts would otherwise find each other's files there."""
        shared = {os.path.realpath(each) for each in places.temporary(self.env) if os.path.isdir(each)}
        rules = {path: rule for path, rule in rules.items() if path not in shared}
        if abilities().namespaces:
            rules |= dict.fromkeys(shared, HIDE)
            binds = binds | dict.fromkeys(shared, str(temp))
        else:
            rules |= dict.fromkeys(("/dev/shm", str(temp)), WRITE)
        hidden = dict.fromkeys(filter(os.path.exists, (*self.hidden, str(self.scratch.parent))), HIDE)
        rules |= hidden
        needed = (sys.prefix, sys.base_prefix, *library_path(), *self.readable)
        for path in (real for each in needed if os.path.exists(real := os.path.realpath(each))):
            if at(rules, path) == HIDE and path not in hidden:
                rules[path] = GUARD
        return {"rules": {os.fsencode(path): rule for path, rule in rules.items()}, "binds": binds}


def with_history(paths: Iterable[str]) -> list[str]:
    """And the git folders above them, which hold the same files."""
    found = [os.path.realpath(each) for each in paths]
    checkouts = {str(above) for each in found for above in (Path(each), *Path(each).parents)}
    return sorted({*found, *filter(None, map(git_folder, checkouts))})

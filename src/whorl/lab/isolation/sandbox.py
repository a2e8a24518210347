"""The sandbox that keeps a rollout from its graders, its answers and the other rollouts."""

import asyncio
import os
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from whorl.core import processes
from whorl.core.home import Home
from whorl.core.interpreter import library_path
from whorl.core.repository import git_folder
from whorl.core.secrets import stores
from whorl.core.text import as_shown, decode_output, encodable
from whorl.kernel import confined
from whorl.kernel.frames import Start
from whorl.kernel.supervision.policy import Policy
from whorl.lab.isolation.cleanup import end_processes
from whorl.safety.network import ports
from whorl.safety.sandbox import options, system_paths
from whorl.safety.sandbox.confinement.abilities import abilities
from whorl.safety.sandbox.confinement.paths import parents
from whorl.safety.sandbox.confinement.rules import GUARD, HIDE, WRITE, PathRules, rule_at

_LONGEST_OUTPUT = 1 << 20


@dataclass(frozen=True)
class RolloutSandbox:
    scratch: Path
    """The rollout's own folder, which is hidden but for what is given back."""
    workspace: Path
    files: Path
    """The folder that commands see at the workspace's path: the workspace, or at a checkpoint a copy."""
    env: Mapping[str, str]
    """The environment for commands, which has no provider's key."""
    hidden: Sequence[str]
    readable: Sequence[str] = ()
    is_enabled: bool = True

    @property
    def cwd(self) -> Path:
        """Where commands see the files. Without mounts, that is where the files are."""
        return self.workspace if self.is_enabled and abilities().namespaces else self.files

    def confine(self, start: Start, temp: Path) -> Start:
        """Add the rollout's own rules to the start of a kernel that the sandbox has confined already.

        `temp` takes the place of the shared temp folders.
        """
        if not (self.is_enabled and start.confinement):
            return start
        rules, binds = self._isolated(options.rules_of(start.confinement), temp)
        given = start.confinement.options.get("binds", {})  # an attempt's TMPDIR is among these
        binds |= {path: source for path, source in given.items() if source == str(temp)}
        start = options.with_options(start, rules=options.encoded(rules), binds=binds)
        if ports.are_private(start):  # as an attempt's are
            return start
        (self.scratch / "ports").mkdir(exist_ok=True)
        return ports.private(start, self.scratch / "ports")

    async def run(
        self,
        command: str,
        env: Mapping[str, str],
        seconds: float | None,
        readable: Iterable[Path] = (),
        writable: Iterable[Path] = (),
        network: bool = True,
        streams: tuple[int, int] | None = None,
        policies: tuple[Policy, ...] = (),
    ) -> tuple[int, str]:
        """Run a command in the workspace. Return its exit code and last output, or raise `TimeoutError`.

        With `streams`, its stdout and stderr go to those descriptors instead. The ports that it listens on
        are its own. `policies` hold only where the system has supervision.
        """
        has_mounts = self.is_enabled and abilities().namespaces
        with (
            tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as temp,
            tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as spare_ports,
            tempfile.TemporaryFile() as output,
        ):
            secrets = _existing([*stores.paths(self.env), *system_paths.services(self.env)])
            rules = dict.fromkeys(secrets, HIDE) | dict.fromkeys(map(str, readable), GUARD)
            cwd = self.cwd
            rules |= dict.fromkeys(map(str, (cwd, temp, *writable)), WRITE)
            rules, binds = self._isolated(rules, Path(temp))
            if cwd != self.files:
                binds = {str(cwd): str(self.files)} | binds
            confinement = options.confinement(
                rules, binds=binds, devices=system_paths.devices(), network=network, namespaces=has_mounts
            )
            start = Start("", {}, "", "", confinement=confinement if self.is_enabled else None)
            if abilities().supervision:
                start = replace(start, policies=policies)
            if network or not has_mounts:  # or else it has a loopback interface of its own
                start = ports.private(start, Path(spare_ports))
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
            said = encodable(as_shown(decode_output(output.read()))).strip()
            if confined.never_started("bash", code, said):
                raise OSError(said)
            return code, said

    def _isolated(self, rules: PathRules, temp: Path) -> tuple[PathRules, dict[str, str]]:
        """Return rules and binds that also hide graders, other rollouts and the shared temp folders."""
        shared = set(_existing(filter(os.path.isdir, system_paths.temporary(self.env))))
        rules = {path: rule for path, rule in rules.items() if path not in shared}
        binds = {}
        if abilities().namespaces:
            rules |= dict.fromkeys(shared, HIDE)
            binds = dict.fromkeys(shared, str(temp))
        else:
            rules |= dict.fromkeys(("/dev/shm", str(temp)), WRITE)
        hidden = dict.fromkeys(filter(os.path.exists, (*self.hidden, str(self.scratch.parent))), HIDE)
        rules |= hidden
        for path in _existing([sys.prefix, sys.base_prefix, *library_path(), *self.readable]):
            if rule_at(rules, path) == HIDE and path not in hidden:
                rules[path] = GUARD
        return rules, binds


def with_history(paths: Iterable[str]) -> list[str]:
    """Return the paths, and the git folders above them, which hold the same files."""
    found = [os.path.realpath(path) for path in paths]
    checkouts = {above for path in found for above in (path, *parents(path))}
    return sorted({*found, *filter(None, map(git_folder, checkouts))})


def without_secrets(paths: Iterable[str], home: Home, env: Mapping[str, str]) -> list[str]:
    """Return the real paths that a task may ask to read. An agent may have aimed a link at a secret."""
    own = map(str, (home.auth, home.models, home.mcp_servers, home.mcp, home.settings, home.sessions))
    others = set(_existing(stores.paths(env))) - set(_existing([home.location]))
    rules: PathRules = dict.fromkeys((*others, *_existing(own)), HIDE)
    return [path for path in _existing(paths) if rule_at(rules, path) != HIDE]


def _existing(paths: Iterable[str]) -> list[str]:
    """Return the real paths of those that exist."""
    return list(filter(os.path.exists, map(os.path.realpath, paths)))

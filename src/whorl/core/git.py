"""Running git. Each protection against a repository's or a user's settings is an option of `Git`."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple, Unpack

from whorl.core import processes
from whorl.core.errors import WhorlError
from whorl.core.processes import Finished, Options, Word
from whorl.core.search_paths import without_projects

_NO_HOOKS = {"core.hooksPath": os.devnull, "core.fsmonitor": ""}
_NO_USER_SETTINGS = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull, "GIT_ATTR_NOSYSTEM": "1"}
_NO_SIDE_EFFECTS = {"GIT_ALLOW_PROTOCOL": "none", "GIT_OPTIONAL_LOCKS": "0"}


class GitError(WhorlError):
    """Git ran, and refused."""


class Git(NamedTuple):
    """Git in one folder.

    The methods that return output raise `GitError` if git refuses, and `WhorlError` if it cannot run.
    """

    folder: Path
    env: Mapping[str, str] = os.environ
    program: Word = "git"
    settings: Mapping[str, str] = {}
    """These override every file of settings."""
    disable_hooks: bool = True
    """Also the file monitor. Leave them on to read settings, or git would report the override."""
    ignore_user_settings: bool = False
    """Also the system's."""
    avoid_side_effects: bool = False
    """Reading then fetches nothing for a partial clone, and does not rewrite the index."""
    repository: Literal["here or above", "here", "none"] = "here or above"
    """Where git may find a repository."""
    confine: Callable[..., tuple[list[str], bytes]] | None = None
    """Turns git's words into a sandboxed command and its input. Such a git takes no other input."""

    def inside(self, path: str) -> "Git":
        """Return the same git for a repository that is nested in this one."""
        return self._replace(folder=self.folder / path, repository="here")

    def with_variables(self, variables: Mapping[str, str]) -> "Git":
        """Return the same git with more environment variables."""
        return self._replace(env={**self.env, **variables})

    async def without_filters(self) -> "Git":
        """Return the same git with every filter off, since comparing files runs the programs of filters."""
        names = await self.paths("config", "--list", "--name-only")
        filters = {name: "" for name in names if name.startswith("filter.")}
        if any("=" in name for name in filters):
            raise GitError("The repository has a filter with = in its name, which cannot be turned off.")
        return self._replace(settings={**self.settings, **filters})

    def start_blocking(self, *arguments: Word, **options: Unpack[Options]) -> processes.BlockingProcess:
        """Start a command, to talk to it through pipes. Raises `OSError`."""
        assert not self.confine
        return processes.start_blocking(self._words(arguments), **(self._options() | options))

    async def run(
        self, *arguments: Word, given: bytes | None = None, timeout: float | None = None
    ) -> Finished:
        """Run a command, whatever its exit code. Raises `OSError`, as `processes.run` does."""
        words, given = self._command(arguments, given)
        return await processes.run(words, given, timeout, **self._options())

    def run_blocking(
        self, *arguments: Word, given: bytes | None = None, timeout: float | None = None
    ) -> Finished:
        """Run a command as `run` does, but block."""
        words, given = self._command(arguments, given)
        options = self._options() | Options(leads="group")  # so that in a kernel it ends with the kernel
        return processes.run_blocking(words, given, timeout, **options)

    async def output(self, *arguments: Word) -> bytes:
        """Return what a command prints. A cancellation lets git finish, or it would leave its lock files."""
        import asyncio

        with self._explaining():
            return _checked(await asyncio.shield(self.run(*arguments)))

    def output_blocking(self, *arguments: Word, timeout: float | None = None) -> bytes:
        """Return what a command prints."""
        with self._explaining():
            return _checked(self.run_blocking(*arguments, timeout=timeout))

    async def line(self, *arguments: Word) -> str:
        """Return the one name that a command prints, in a form that can be given back to git."""
        return os.fsdecode(await self.output(*arguments)).removesuffix("\n")

    async def lines(self, *arguments: Word) -> list[str]:
        output = await self.line(*arguments)
        return [line for line in output.split("\n") if line]

    async def paths(self, *arguments: Word) -> list[str]:
        output = await self.line(*arguments, "-z")
        return [path for path in output.split("\0") if path]

    async def find(self, *arguments: Word) -> str | None:
        """Return what `line` does, or None if git refuses."""
        try:
            return await self.line(*arguments)
        except GitError:
            return None

    async def succeeds(self, *arguments: Word) -> bool:
        return await self.find(*arguments) is not None

    def _words(self, arguments: Iterable[Word]) -> list[Word]:
        settings = {**_NO_HOOKS, **self.settings} if self.disable_hooks else self.settings
        words = [self.program]
        for name, value in settings.items():
            words += ["-c", f"{name}={value}"]
        return [*words, *arguments]

    def _command(self, arguments: Iterable[Word], given: bytes | None) -> tuple[list[Word], bytes | None]:
        words = self._words(arguments)
        if not self.confine:
            return words, given
        assert given is None
        confined, rules = self.confine(*words)
        return list(confined), rules

    def _options(self) -> Options:
        env = dict(self.env) if self.confine else without_projects(self.env, self.folder)
        if self.ignore_user_settings:
            env |= _NO_USER_SETTINGS
        if self.avoid_side_effects:
            env |= _NO_SIDE_EFFECTS
        if self.repository == "here":
            env["GIT_CEILING_DIRECTORIES"] = str(self.folder.parent)
        elif self.repository == "none":
            env["GIT_DIR"] = os.devnull
        return Options(cwd=self.folder, env=env)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reason = error.strerror or error
            raise WhorlError(f"Cannot run git in {self.folder}: {reason}.") from None


def unignored_files(folder: Path, timeout: float | None = None) -> list[bytes]:
    """List the files under a folder that git tracks or does not ignore. Raises `WhorlError`. This blocks."""
    listing = Git(folder).output_blocking("ls-files", "-zco", "--exclude-standard", timeout=timeout)
    return listing.split(b"\0")[:-1]


def config_variables(settings: Iterable[tuple[str, str]], first: int = 0) -> dict[str, str]:
    """Return the variables that give git these settings, after `first` others.

    Unlike `Git.settings`, these may repeat a name or have `=` in it, and no list of processes shows them.
    """
    variables = {"GIT_CONFIG_COUNT": str(first)}
    for number, (name, value) in enumerate(settings, first):
        variables[f"GIT_CONFIG_KEY_{number}"] = name
        variables[f"GIT_CONFIG_VALUE_{number}"] = value
        variables["GIT_CONFIG_COUNT"] = str(number + 1)
    return variables


def _checked(finished: Finished) -> bytes:
    if finished.code:
        raise GitError(f"git says: {finished.stderr.decode(errors='replace').strip()}")
    return finished.stdout

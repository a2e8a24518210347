"""A task that is an environment to play, and the `env` that its kernels get."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.roles import AccessRole, KernelRole
from whorl.core.errors import OverBudget, UsageError, WhorlError
from whorl.core.settings import Positive, Seconds, Words
from whorl.kernel.frames import Start
from whorl.lab.environments.game import About, Character, Request
from whorl.lab.environments.process import Environment, EnvironmentFailure, Recipe
from whorl.lab.tasks.task import Attempt, Task, Work, digest_of
from whorl.safety.sandbox.options import with_options

_GUIDE = (
    "`env.observe()` gives the environment's state as a dict. `env.act(action)` acts and gives the next"
    " state; its `done` says that no more can be done. All agents share the one environment."
)
_FAILED = "The environment has failed, through no fault of yours."

_server_locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()


class GameOptions(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """The keys that every kind of environment has."""

    instruction: Words | None = None
    max_actions: Positive | None = None
    action_seconds: Seconds = 60
    network: bool = False
    env: dict[str, str] = {}

    def recipe(self, adapter: str, files: Mapping[str, bytes] | None = None, **settings: Any) -> Recipe:
        return Recipe(adapter, settings, files or {}, self.env, self.max_actions, self.action_seconds)

    def task(self, id: str, recipe: Recipe, about: About, paths: Iterable[Path] = ()) -> "GameTask":
        prompt = self.instruction or about.goal
        return GameTask(
            id=id,
            prompt=prompt,
            digest=digest_of(prompt, recipe, about.rules, about.version, about.variables, self.network),
            hidden=(*map(str, paths), *about.sources),
            recipe=recipe,
            about=about,
            has_network=self.network,
        )


@dataclass(frozen=True, kw_only=True)
class GameTask(Task):
    """A task that is to play an environment."""

    recipe: Recipe
    about: About
    has_network: bool
    server: str | None = None
    """A server that has room for one rollout at a time."""
    needs_whorl: bool = True

    @contextlib.asynccontextmanager
    async def attempt(self, workspace: Path) -> AsyncIterator[Attempt]:
        lock = _server_locks.setdefault(self.server, asyncio.Lock()) if self.server else asyncio.Lock()
        # Beside the workspace, the game's files are hidden by the rollout's sandbox.
        async with lock, Environment.started(self.recipe, workspace.parent) as environment:
            try:
                await environment.ask(Request("start", self.recipe.settings))
            except EnvironmentFailure as error:
                raise WhorlError(f"The environment could not start. {error}") from None

            async def grade(work: Work) -> float:
                attempt.details.update(environment.latest.details)
                return environment.latest.score

            async def failure() -> str | None:
                await environment.settled()
                if environment.failure:
                    attempt.details.update(environment.latest.details, output=environment.output())
                return environment.failure and f"The environment failed. {environment.failure}"

            features = [_env_feature(self, environment)]
            attempt = Attempt(grade, dict(self.about.variables), features, is_gradual=True, failure=failure)
            yield attempt


def _env_feature(task: GameTask, environment: Environment) -> type[Feature]:
    async def ask(request: Request) -> Any:
        try:
            return await environment.ask(request)
        except EnvironmentFailure:
            raise WhorlError(_FAILED) from None  # the cause may quote the game's source

    class Env(Feature, KernelRole, AccessRole):
        guide = f"{_GUIDE}\n{task.about.rules}" + ("" if task.has_network else " There is no network.")

        def forbids_network(self) -> bool:
            return not task.has_network

        def confine(self, start: Start) -> Start:
            """Cut off the network, which has copies of the game and perhaps its console."""
            if task.has_network or start.confinement is None:
                return start
            return with_options(start, network=False)

        def forbids_call(self, model: str) -> OverBudget | None:
            return OverBudget(_FAILED) if environment.failure else None

        @command("env.observe", kernel=True)
        async def observe(self, character: Character = None) -> Any:
            """The environment's state, as that character sees it. This is not an action."""
            return await ask(Request("observe", character=character))

        @command("env.act", kernel=True)
        async def act(self, action: Any, character: Character = None) -> Any:
            """Take one action, and get the state that follows. One that is refused changes nothing."""
            return await ask(Request("act", action, character))

    return Env


def describe_game(recipe: Recipe, name: str) -> About:
    """Try a game out, so that what is wrong with it is named before any model call."""

    async def ask() -> About:
        async with Environment.started(recipe) as environment:
            return msgspec.convert(await environment.ask(Request("about", recipe.settings)), About)

    with ThreadPoolExecutor(1) as thread:  # the caller may have a loop running
        try:
            return thread.submit(asyncio.run, ask()).result()
        except EnvironmentFailure as error:
            raise UsageError(f"{name} cannot be played. {error}") from None


def files_of(path: Path, under: str = "") -> dict[str, bytes]:
    """Read a file or all of a folder, and return the contents by their names below `under`."""
    names = [file.relative_to(path) for file in (path, *sorted(path.rglob("*"))) if file.is_file()]
    try:
        return {
            str(under / name): (path / name).read_bytes()
            for name in names
            if not any(part[0] == "." or part == "__pycache__" for part in name.parts)
        }
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename}: {error.strerror}.") from None

"""One episode of any Gymnasium environment."""

import contextlib
import importlib
import importlib.util
import math
import os
import sys
from collections.abc import Mapping
from importlib import metadata
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from whorl.core.errors import WhorlError
from whorl.core.text import clip
from whorl.lab.environments.game import About, Character, Game, Refusal, require_one_character

_GOAL = "Play one episode of the environment in `env`, for as high a total reward as you can."


class Play(Game):
    def __init__(
        self,
        id: str,
        module: str | None,
        seed: int,
        arguments: dict[str, Any],
        info: list[str],
        idle: Any,
        returns: list[float] | None,
    ) -> None:
        if module:
            sys.path.insert(0, os.path.abspath("game"))
            importlib.import_module(module)
        self._env = gymnasium.make(id, disable_env_checker=True, **arguments)
        self._shown = info
        self._returns = returns
        self._idle = {} if idle is None else _idle_actions(self._env.action_space, idle)
        self._observation, self._info = self._env.reset(seed=seed)
        self._reward = self._total = 0.0
        self._ending: dict[str, bool] = {}

    @classmethod
    def about(cls, **settings: Any) -> About:
        with contextlib.closing(cls(**settings)) as play:
            env = play._env
            rules = (
                f"The action space is {clip(str(env.action_space), 600)}, and `observation` is from"
                f" {clip(str(env.observation_space), 600)}. Arrays are given as lists."
            )
        if play._returns:
            rules += " An episode that is not played to its end scores nothing."
        if play._idle:
            rules += (
                f" The characters are {list(play._idle)}. With `character=`, both functions are for that one"
                " alone, and the others idle for the step. So a sub-agent can drive each."
            )
        package = type(env.unwrapped).__module__.partition(".")[0]
        distributions = {"gymnasium"}
        sources = []
        if package != settings["module"]:  # the user's own is hidden by its task
            if package != "gymnasium":
                distributions.update(metadata.packages_distributions().get(package, ()))
            module = sys.modules[package]
            sources = [str(path) for path in getattr(module, "__path__", [vars(module).get("__file__")])]
        compiled = [importlib.util.cache_from_source(path) for path in sources if path.endswith(".py")]
        return About(rules, " ".join(map(metadata.version, sorted(distributions))), sources + compiled, _GOAL)

    def observe(self, character: Character) -> dict[str, Any]:
        observation = self._observation
        has_views = _parts(self._env.observation_space).keys() == self._idle.keys()
        if self._is_named(character) and has_views:
            observation = observation[character]
        seen = {"observation": observation, "reward": self._reward, "total_reward": self._total}
        if self._shown:
            seen["info"] = {name: self._info[name] for name in self._shown if name in self._info}
        if self._env.render_mode == "ansi":
            seen["text"] = self._env.render()
        return seen

    def act(self, action: Any, character: Character) -> None:
        space = self._env.action_space
        if self._is_named(character):
            joint = _joined(space, self._idle | {character: _checked(_parts(space)[character], action)})
        else:
            joint = _checked(space, action)
        self._observation, reward, terminated, truncated, self._info = self._env.step(joint)
        self._reward = float(np.sum(_values(reward)))
        self._ending = {
            "terminated": bool(np.all(_values(terminated))),
            "truncated": bool(np.all(_values(truncated))),
        }
        self._total += self._reward
        self.is_done = any(self._ending.values())
        if not (self._returns and math.isfinite(self._total)):
            self.score = self._total
        elif self.is_done:
            self.score = float(np.interp(self._total, self._returns, (0, 1)))

    def details(self) -> dict[str, Any]:
        return self._ending | {"total_reward": self._total}

    def close(self) -> None:
        self._env.close()

    def _is_named(self, character: Character) -> bool:
        """Tell whether a request is for one of several characters. Raises `Refusal` for an unknown one."""
        if not self._idle:
            require_one_character(character)
        elif character is not None and character not in self._idle:
            raise Refusal(f"There is no character {character!r}. They are {list(self._idle)}.")
        return character in self._idle


def _values(given: Any) -> Any:
    """Return a reward or a flag, or a list of them if the environment gives one for each character."""
    return list(given.values()) if isinstance(given, Mapping) else given


def _parts(space: Any) -> dict[Any, Any]:
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else {}


def _joined(space: Any, parts: dict[Any, Any]) -> Any:
    return parts if isinstance(space, spaces.Dict) else tuple(parts.values())


def _idle_actions(space: Any, idle: Any) -> dict[Any, Any]:
    if not _parts(space):
        raise WhorlError(f"idle is for a Tuple or Dict of characters' actions, and it has {space}.")
    try:
        return {name: _checked(part, idle) for name, part in _parts(space).items()}
    except Refusal as refusal:
        raise WhorlError(f"idle: {refusal}") from None


def _checked(space: Any, action: Any) -> Any:
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        converted = _converted(space, action)
        if space.contains(converted):
            return converted
    raise Refusal(f"{clip(repr(action), 200)} is not in {clip(str(space), 600)}.")


def _converted(space: Any, action: Any) -> Any:
    """Convert an action from plain data to the types that the space holds."""
    if parts := _parts(space):
        given = action if isinstance(action, dict) else dict(enumerate(action))
        if given.keys() != parts.keys():
            raise ValueError
        return _joined(space, {name: _converted(part, given[name]) for name, part in parts.items()})
    if isinstance(space, spaces.Sequence) and not space.stack:
        return tuple(_converted(space.feature_space, item) for item in action)
    if isinstance(space, spaces.OneOf):
        index, inner = action
        return index, _converted(dict(enumerate(space.spaces)).get(index), inner)
    if isinstance(space, spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
        array = np.asarray(action, dtype=space.dtype)
        if array.dtype.kind != "f" and not np.array_equal(array, action):
            raise ValueError
        return array.reshape(space.shape) if array.size == 1 else array
    return action

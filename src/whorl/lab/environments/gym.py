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
from whorl.lab.environments.game import About, Character, Game, Refusal, alone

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
        self._env, self._shown = gymnasium.make(id, disable_env_checker=True, **arguments), info
        self._idle = {} if idle is None else _idling(self._env.action_space, idle)
        self._observation, self._info = self._env.reset(seed=seed)
        self._reward, self._total, self._ending, self._returns = 0.0, 0.0, dict[str, bool](), returns

    @classmethod
    def about(cls, **settings: Any) -> About:
        with contextlib.closing(play := cls(**settings)):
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
        packages = {type(env.unwrapped).__module__.partition(".")[0]} - {settings["module"]}
        owners = metadata.packages_distributions() if packages - {"gymnasium"} else {}
        names = sorted({"gymnasium", *(name for each in packages for name in owners.get(each, ()))})
        modules = [sys.modules[each] for each in packages]
        sources = [
            str(path) for each in modules for path in getattr(each, "__path__", [vars(each).get("__file__")])
        ]
        compiled = [importlib.util.cache_from_source(each) for each in sources if each.endswith(".py")]
        return About(rules, " ".join(map(metadata.version, names)), sources + compiled, _GOAL)

    def observe(self, character: Character) -> dict[str, Any]:
        observation = self._observation
        has_views = _parts(self._env.observation_space).keys() == self._idle.keys()
        if (who := self._who(character)) is not None and has_views:
            observation = observation[who]
        seen = {"observation": observation, "reward": self._reward, "total_reward": self._total}
        if self._shown:
            seen["info"] = {name: self._info[name] for name in self._shown if name in self._info}
        if self._env.render_mode == "ansi":
            seen["text"] = self._env.render()
        return seen

    def act(self, action: Any, character: Character) -> None:
        space = self._env.action_space
        if (who := self._who(character)) is None:
            joint = _checked(space, action)
        else:
            joint = _joined(space, self._idle | {who: _checked(_parts(space)[who], action)})
        self._observation, reward, terminated, truncated, self._info = self._env.step(joint)
        self._reward = float(np.sum(_values(reward)))
        self._ending = {
            "terminated": bool(np.all(_values(terminated))),
            "truncated": bool(np.all(_values(truncated))),
        }
        self._total, self.is_done = self._total + self._reward, any(self._ending.values())
        if not (self._returns and math.isfinite(self._total)):
            self.score = self._total
        elif self.is_done:
            self.score = float(np.interp(self._total, self._returns, (0, 1)))

    def details(self) -> dict[str, Any]:
        return self._ending | {"total_reward": self._total}

    def close(self) -> None:
        self._env.close()

    def _who(self, character: Character) -> Character:
        if not self._idle:
            alone(character)
            return None
        if character is not None and character not in self._idle:
            raise Refusal(f"There is no character {character!r}. They are {list(self._idle)}.")
        return character


def _values(given: Any) -> Any:
    """Environments with several characters may give one for each."""
    return list(given.values()) if isinstance(given, Mapping) else given


def _parts(space: Any) -> dict[Any, Any]:
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else {}


def _joined(space: Any, parts: dict[Any, Any]) -> Any:
    return parts if isinstance(space, spaces.Dict) else tuple(parts.values())


def _idling(space: Any, idle: Any) -> dict[Any, Any]:
    if not _parts(space):
        raise WhorlError(f"idle is for a Tuple or Dict of characters' actions, and it has {space}.")
    try:
        return {name: _checked(part, idle) for name, part in _parts(space).items()}
    except Refusal as refusal:
        raise WhorlError(f"idle: {refusal}") from None


def _checked(space: Any, action: Any) -> Any:
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        if space.contains(converted := _converted(space, action)):
            return converted
    raise Refusal(f"{clip(repr(action), 200)} is not in {clip(str(space), 600)}.")


def _converted(space: Any, action: Any) -> Any:
    """From plain data to the types that the space holds."""
    if parts := _parts(space):
        given = action if isinstance(action, dict) else dict(enumerate(action))
        if given.keys() != parts.keys():
            raise ValueError
        return _joined(space, {name: _converted(part, given[name]) for name, part in parts.items()})
    if isinstance(space, spaces.Sequence) and not space.stack:
        return tuple(_converted(space.feature_space, each) for each in action)
    if isinstance(space, spaces.OneOf):
        index, inner = action
        return index, _converted(dict(enumerate(space.spaces)).get(index), inner)
    if isinstance(space, spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
        array = np.asarray(action, dtype=space.dtype)
        if array.dtype.kind != "f" and not np.array_equal(array, action):
            raise ValueError
        return array.reshape(space.shape) if array.size == 1 else array
    return action

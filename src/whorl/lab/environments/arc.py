"""ARC-AGI-3, on the official toolkit, offline."""

import logging
import math
import os
import re
from collections.abc import Sequence
from importlib import metadata
from typing import Any

from whorl.core.errors import WhorlError
from whorl.lab.environments.game import About, Character, Game, Refusal, require_one_character

_GOAL = (
    "Play the game in `env`. Its rules and its goal are for you to discover. Complete every level, in as"
    " few actions as you can: each action counts against you, and thinking does not."
)
_RULES = (
    "`frame` is a 64x64 grid of colours 0-15, indexed `[y][x]`; `frames` is the last action's animation."
    ' An action is one of `available_actions`: "ACTION1" to "ACTION4" are often up, down, left and right,'
    ' "ACTION5" interacts, "ACTION6 x y" clicks and "ACTION7" undoes. "RESET" restarts the level and counts'
    " as an action; it is the only one when `state` is GAME_OVER."
)
_ACTION = re.compile(r"(RESET|ACTION[1-57])|(ACTION6)[ ,]+([0-9]{1,2})[ ,]+([0-9]{1,2})")


def rhae(human: Sequence[int], agent: Sequence[int]) -> float:
    """Return the relative human action efficiency, from people's and the agent's actions on each level."""
    levels = list(enumerate(zip(human, agent, strict=False), 1))
    earned = sum(level * min((theirs / ours) ** 2, 1.15) for level, (theirs, ours) in levels)
    return min(earned, sum(level for level, _ in levels)) / sum(range(len(human) + 1))


class Play(Game):
    def __init__(self, game: str, seed: int, human: list[int]) -> None:
        # This variable can overrule the argument below, and send the toolkit to its remote service.
        os.environ["OPERATION_MODE"] = "offline"
        os.environ.pop("ONLY_RESET_LEVELS", None)
        from arc_agi import Arcade, OperationMode

        self._warning = _FirstWarning()
        logger = logging.getLogger(__name__)
        logger.addHandler(self._warning)
        self._arcade = Arcade(operation_mode=OperationMode.OFFLINE, environments_dir="game", logger=logger)
        self._game = self._arcade.make(game, seed=seed)
        self._frame = self._or_fail(self._game and self._game.observation_space)
        if self._frame.win_levels != len(human):
            raise WhorlError(f"It has {self._frame.win_levels} levels, and {len(human)} baseline_actions.")
        # Or two resets would start a new play, whose count forgets the actions spent on learning the game.
        os.environ["ONLY_RESET_LEVELS"] = "true"
        self._human = human
        self._taken = [0]
        self._official = 0.0

    @classmethod
    def about(cls, **settings: Any) -> About:
        cls(**settings)
        return About(_RULES, " ".join(map(metadata.version, ("arc-agi", "arcengine"))), goal=_GOAL)

    def observe(self, character: Character) -> dict[str, Any]:
        require_one_character(character)
        frame = self._frame
        return {
            "frame": frame.frame[-1],
            "frames": frame.frame,
            "state": frame.state.name,
            "levels_completed": frame.levels_completed,
            "win_levels": frame.win_levels,
            "available_actions": self._available(),
        }

    def act(self, action: Any, character: Character) -> None:
        from arcengine import GameAction

        require_one_character(character)
        name, data = _parse(action)
        if name not in self._available():
            raise Refusal(f"{name} is not available. Choose from {', '.join(self._available())}.")
        before = self._frame.levels_completed
        self._frame = self._or_fail(self._game.step(GameAction.from_name(name), data))
        self._taken[-1] += 1
        self.is_done = self._frame.state.name == "WIN"
        if self._frame.levels_completed != before:
            self.score = rhae(self._human, self._taken)
            self._taken.append(0)
            self._official = self._arcade.get_scorecard().score / 100
            if not math.isclose(self.score, self._official, abs_tol=1e-9):
                raise WhorlError(f"RHAE is {self.score}, but the toolkit's scorecard has {self._official}.")

    def details(self) -> dict[str, Any]:
        return {
            "levels_completed": self._frame.levels_completed,
            "level_actions": self._taken[: len(self._human)],
            "scorecard": self._official,
        }

    def _available(self) -> list[str]:
        numbers = () if self._frame.state.name == "GAME_OVER" else self._frame.available_actions
        return [*(f"ACTION{number}" for number in numbers if number), "RESET"]

    def _or_fail(self, frame: Any) -> Any:
        if not frame:
            raise WhorlError(self._warning.first or "The game gave no frame.")
        return frame


class _FirstWarning(logging.Handler):
    """Keeps the first warning, since the toolkit logs a game's exceptions and returns None."""

    first = ""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            self.first = self.first or record.getMessage()


def _parse(action: Any) -> tuple[str, dict[str, int]]:
    words = " ".join(map(str, action)) if isinstance(action, list) else str(action)
    words = re.sub(r"^(?=[1-7]\b)", "ACTION", words.strip().upper())
    found = _ACTION.fullmatch(words)
    if not found:
        raise Refusal('An action is "RESET", "ACTION1" to "ACTION7", or for a click "ACTION6 x y".')
    click = {"x": int(found[3]), "y": int(found[4])} if found[2] else {}
    if any(coordinate > 63 for coordinate in click.values()):
        raise Refusal("x and y go from 0 to 63.")
    return found[1] or found[2], click

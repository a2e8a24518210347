"""MazeBench, through the bridge to its engine."""

import json
import re
import shutil
from importlib import metadata
from typing import Any

from whorl.core import processes
from whorl.core.errors import WhorlError
from whorl.lab.environments.game import About, Character, Game, Refusal, installed, require_one_character

_GOAL = "Explore the 3D world of puzzle rooms in `env`, and collect as many gems as you can. 100 win."
_RULES = (
    'The actions are "up", "down", "left" and "right", which are relative to the screen; "rotate camera'
    ' up" (or down, left, right); "undo"; "reset", for the room; and "go to level X Y", for a room that'
    " you have been in. You are not told whether a move was blocked. If `player_dead`, undo, reset or go"
    " to a level."
)
_BOARDS = {
    "ascii": " `level` draws the room: P is you, and G a gem.",
    "json": " `json_observation` lists the room's objects at [x, y, elevation].",
}
_PUBLIC = ("current_room", "current_view", "yaw", "gem_count", "visited_levels", "player_dead")
"""With the board, what MazeBench's own runners show a model."""
_PUBLIC_BOARD = {"ascii": ("level", "ascii_legend"), "json": ("json_observation",)}
_DIRECTION = "(up|down|left|right)"


class Play(Game):
    def __init__(self, level: str, observation: str, view: str, hide_names: bool) -> None:
        node = shutil.which("node")
        if not node:
            raise WhorlError("MazeBench needs Node.js, and there is no `node` on PATH.")
        bridge = installed("mazebench_cli", "maze") / "_runtime" / "scripts" / "maze-bridge.js"
        flags = ["--level", level, "--view", view, "--observation-mode", observation]
        if hide_names:
            flags.append("--hide-names")
        self._engine = processes.start_blocking(
            [node, bridge, *flags],
            stdin=processes.PIPE,
            stdout=processes.PIPE,
            leads="nothing",  # so that it ends with the game's group
        )
        self._shown = (*_PUBLIC, *_PUBLIC_BOARD[observation])
        self._status = self._send({"command": "observe"})

    @classmethod
    def about(cls, **settings: Any) -> About:
        cls(**settings)
        rules = _RULES + _BOARDS[settings["observation"]]
        return About(rules, metadata.version("mazebench"), [str(installed("mazebench_cli", "maze"))], _GOAL)

    def observe(self, character: Character) -> dict[str, Any]:
        require_one_character(character)
        return {name: self._status[name] for name in self._shown}

    def act(self, action: Any, character: Character) -> None:
        require_one_character(character)
        message = _parse(action)
        status = self._status
        if status["player_dead"] and "direction" in message:
            raise Refusal(status["death_message"])
        if "level" in message and message["level"] not in status["visited_levels"]:
            raise Refusal(f"You have been only in {', '.join(status['visited_levels'])}.")
        self._status = self._send(message)
        self.is_done = bool(self._status.get("game_won"))
        found = self.details()
        self.score = round(found["gems"] + 0.1 * found["new_rooms"] + 0.05 * found["novel_pushes"], 2)

    def details(self) -> dict[str, Any]:
        return {
            "gems": self._status["gem_count"],
            "new_rooms": len(self._status["visited_levels"]) - 1,
            "novel_pushes": self._status["novel_push_count"],
        }

    def _send(self, message: dict[str, str]) -> dict[str, Any]:
        assert self._engine.stdin and self._engine.stdout
        self._engine.stdin.write(json.dumps(message).encode() + b"\n")
        self._engine.stdin.flush()
        line = self._engine.stdout.readline()
        if not line:
            raise WhorlError(f"Its engine ended with code {self._engine.wait()}.")
        status: dict[str, Any] = json.loads(line)
        if not status["ok"]:
            raise WhorlError(status["error"])
        return status


def _parse(action: Any) -> dict[str, str]:
    """Return the bridge's command for an action. No words are passed on, since others can set the score."""
    words = " ".join(action.lower().split()) if isinstance(action, str) else ""
    if found := re.fullmatch(f"(rotate camera )?{_DIRECTION}", words):
        return {"command": "rotate_camera" if found[1] else "move", "direction": found[2]}
    if found := re.fullmatch("go to level (?:level_)?([a-z])[ x]([a-z])", words):
        return {"command": "goto_level", "level": f"level_{found[1].upper()}x{found[2].upper()}"}
    if words in ("undo", "reset"):
        return {"command": "undo" if words == "undo" else "reset_level"}
    raise Refusal(
        'An action is "up", "down", "left", "right", "rotate camera" and one of those, "undo", "reset" or'
        ' "go to level X Y".'
    )

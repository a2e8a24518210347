"""Factorio, through factorio-learning-environment, which is built on the old `gym` and a game server."""

import os
from importlib import metadata
from typing import Any

from whorl.core.errors import WhorlError, suggest
from whorl.lab.environments.game import About, Character, Game, Refusal, installed
from whorl.lab.environments.programs import Vocabulary, vocabulary_of

_RULES = (
    "An action is a short Python program, as a string, that calls the game's tools; the variable `manual`"
    " describes them. What it prints comes back as `raw_text`, and its variables are kept. It cannot"
    " import or define anything: do the thinking in your own cells."
)
_GIVEN = "UP DOWN LEFT RIGHT ceil cos floor pi player_location pow sin sqrt tan"
_PUBLIC = (
    "raw_text",
    "entities",
    "inventory",
    "research",
    "game_info",
    "flows",
    "messages",
    "task_info",
    "character_positions",
)


class Play(Game):
    def __init__(self, task: str, address: str, port: int) -> None:
        from fle.env.gym_env.registry import make_factorio_env

        os.environ.update(FACTORIO_SERVER_ADDRESS=address, FACTORIO_SERVER_PORT=str(port))
        self._env = make_factorio_env(_spec(task), run_idx=0)
        first, _ = self._env.reset(options={"game_state": self._env.task.starting_game_state})
        self._characters = list(range(self._env.instance.num_agents))
        self._vocabulary = _vocabulary().reserving(dir(self._env.instance.namespaces[0]))
        self._unread = {0: first}
        self._production = 0.0

    @classmethod
    def about(cls, **settings: Any) -> About:
        from fle.env.utils.controller_loader.system_prompt_generator import SystemPromptGenerator

        spec = _spec(settings["task"])
        package = installed("fle", "factorio")
        rules = _RULES
        if spec.num_agents > 1:
            rules += (
                f" The characters are {list(range(spec.num_agents))}: name one with `character=` in each"
                " call. So a sub-agent can drive each."
            )
        manual = SystemPromptGenerator(str(package / "env")).generate_for_agent(0, spec.num_agents)
        version = metadata.version("factorio-learning-environment")
        return About(rules, version, [str(package)], spec.description, {"manual": manual})

    def observe(self, character: Character) -> dict[str, Any]:
        index = self._character_index(character)
        seen = self._unread.pop(index, None) or self._env.get_observation(index).to_dict()
        return {name: seen[name] for name in _PUBLIC} | {"score": self.score}

    def act(self, action: Any, character: Character) -> None:
        from fle.commons.constants import REWARD_OVERRIDE_KEY
        from fle.env.gym_env.action import Action

        index = self._character_index(character)
        self._vocabulary.check(action)
        seen, reward, terminated, truncated, info = self._env.step(Action(code=action, agent_idx=index))
        self._unread = {index: seen}
        self.is_done = bool(terminated or truncated)
        self._production = float(info["production_score"] - self._env.initial_score)
        # A task with a quota gives its present throughput as each reward, so rewards cannot be added up.
        has_quota = any(item["key"] == REWARD_OVERRIDE_KEY for item in seen["task_verification"]["meta"])
        self.score = min(1.0, reward / self._env.task.quota) if has_quota else self._production

    def details(self) -> dict[str, Any]:
        return {"production_score": self._production}

    def close(self) -> None:
        self._env.close()

    def _character_index(self, character: Character) -> int:
        index = 0 if character is None and len(self._characters) == 1 else character
        if not (isinstance(index, int) and index in self._characters):
            raise Refusal(f"Name a character with `character=`, from {self._characters}.")
        return index


def _vocabulary() -> Vocabulary:
    from fle.env import entities, game_types

    tools = installed("fle", "factorio") / "env" / "tools" / "agent"
    names = (*(client.parent.name for client in tools.glob("*/client.py")), *_GIVEN.split())
    return vocabulary_of(names, [entities, game_types])


def _spec(task: str) -> Any:
    from fle.env.gym_env import registry

    if found := registry.get_environment_info(task):
        return registry.GymEnvironmentSpec(**found)
    raise WhorlError(f"There is no such task.{suggest(task, registry.list_available_environments())}")

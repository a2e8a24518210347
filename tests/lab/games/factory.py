"""Whorl's Factorio adapter on the library's real environment and interpreter, with no game behind them."""

import json
from types import SimpleNamespace
from unittest.mock import MagicMock

from fle.commons.models.research_state import ResearchState
from fle.env.entities import Inventory
from fle.env.gym_env import environment, registry
from fle.env.namespace import FactorioNamespace
from fle.eval.tasks import TaskFactory, throughput_task

from whorl.lab.environments.factorio import Play
from whorl.lab.environments.game import Refusal, Reply, framed

made = []


def character(instance, index):
    namespace = FactorioNamespace(instance, index)
    vars(namespace).update(
        craft_item=lambda kind, count: made.extend([kind] * count),
        score=lambda: (100 + 10 * len(made), 0),
        get_entities=list,
        inspect_inventory=lambda: Inventory(coal=index + 1),
        _save_research_state=lambda: ResearchState({}, None, 0, [], {}),
        _get_production_stats=lambda: {"input": {}, "output": {}, "crafted": [], "harvested": {}},
    )
    return namespace


def make(spec, run_idx):
    instance = MagicMock(num_agents=2, **{"get_elapsed_ticks.return_value": 0, "get_speed.return_value": 1})
    instance.namespaces = [character(instance, index) for index in range(2)]
    instance.eval = lambda code, agent_idx, timeout: instance.namespaces[agent_idx].eval_with_timeout(code)
    return environment.FactorioGymEnv(instance, TaskFactory.create_task(spec.task_key), enable_vision=False)


registry.make_factorio_env = make
environment.GameState = SimpleNamespace(from_instance=lambda instance: None)
play, refused = Play("open_play", "unused", 1), []
play.act("craft_item(Prototype.IronGearWheel, 2)", 0)
play.act("craft_item(Prototype.Pipe, 1)\nheld = inspect_inventory()\nprint(held[Prototype.Coal], 'coal')", 1)
for program, who in (("print(instance)", 0), ("print(move_to.connection)", 0), ("print(1)", None)):
    try:
        play.act(program, who)
    except Refusal as refusal:
        refused.append(str(refusal))
seen = play.observe(1)
framed(Reply([seen, play.observe(0)]))
throughput_task.eval_program_with_achievements = lambda **_: ([], "", False, {"dynamic": {"iron-plate": 4}})
with_quota = Play("iron_plate_throughput", "unused", 1)
with_quota.act("print(1)", 0)
with_quota.act("print(2)", 0)
print(
    json.dumps(
        {
            "score": play.score,
            "share": with_quota.score,
            "text": seen["raw_text"],
            "fields": list(seen),
            "refused": refused,
        }
    )
)

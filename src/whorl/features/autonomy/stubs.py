"""Stubs of the commands for goals and autonomous work. `whorl -p` imports this module."""

from whorl.core.stubs import Json, stub


@stub("goal.set")
def set_goal(objective: str, token_budget: int | None = ...) -> Json: ...
@stub("goal.get")
def get_goal() -> Json | None: ...
@stub("autonomous")
def autonomous() -> str: ...

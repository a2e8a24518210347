"""Stubs of the commands for the harness and its skills. `whorl -p` imports this module."""

from whorl.core.stubs import Json, stub


@stub("refine.now")
def refine(instructions: str = ...) -> str: ...
@stub("refine.status")
def refine_status() -> Json: ...
@stub("skills.names")
def skill_names() -> dict[str, str]: ...

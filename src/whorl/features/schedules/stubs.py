"""Stubs of the commands that add and resume schedules."""

from typing import Literal

from whorl.core.stubs import Json, stub


@stub("schedule.add")
def add_schedule(
    when: str,
    instruction: str,
    zone: str | None = ...,
    label: str | None = ...,
    mode: Literal["steer", "follow_up"] = ...,
    program: tuple[str, ...] = ...,
) -> Json: ...
@stub("schedule.resume")
def resume_schedule(id: str) -> Json: ...

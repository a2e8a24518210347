"""Reading what a hook wants from its exit code and its output."""

from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
from msgspec import Struct

from whorl.core.stubs import Json

_BLOCKS = 2
_PRINT_CONTEXT = ("SessionStart", "UserPromptSubmit")
"""The events whose plain output is for the model."""
_NO_REASON = "It gave no reason."


class _Specific(Struct, rename="camel"):
    permission_decision: Literal["allow", "deny", "ask", "defer"] | None = None
    permission_decision_reason: str | None = None
    updated_input: dict[str, Any] | None = None
    additional_context: str | None = None


class _Printed(Struct, rename="camel"):
    goes_on: bool = msgspec.field(default=True, name="continue")
    stop_reason: str | None = None
    system_message: str | None = None
    decision: str | None = None
    reason: str | None = None
    hook_specific_output: _Specific | None = None


@dataclass
class Answers:
    """What the hooks of one event said. Each list has a text for each hook that said such a thing."""

    objections: list[str] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)
    """Reasons to ask the user first."""
    halts: list[str] = field(default_factory=list)
    """Reasons to stop the agent."""
    for_model: list[str] = field(default_factory=list)
    for_user: list[str] = field(default_factory=list)
    updated_input: Json | None = None

    def add(self, event: str, name: str, code: int, stdout: str, stderr: str) -> None:
        """Take in the result of the hook that is called `name`."""
        printed = self._parse(name, stdout) if code in (0, _BLOCKS) else None
        if printed:
            self._add_printed(printed)
        if code == _BLOCKS and (stderr or not self.objections):
            self.objections.append(stderr or stdout or _NO_REASON)
        elif code not in (0, _BLOCKS):
            self.for_user.append(f"{name} failed with exit code {code}. {stderr}".strip())
        elif code == 0 and stdout and printed is None and event in _PRINT_CONTEXT:
            self.for_model.append(stdout)

    def _parse(self, name: str, stdout: str) -> _Printed | None:
        if not (stdout.startswith("{") and stdout.endswith("}")):
            return None
        try:
            return msgspec.json.decode(stdout, type=_Printed)
        except (msgspec.DecodeError, RecursionError) as error:
            self.for_user.append(f"{name} printed JSON that Whorl cannot use: {error}.")
            return None

    def _add_printed(self, printed: _Printed) -> None:
        specific = printed.hook_specific_output or _Specific()
        reason = specific.permission_decision_reason or printed.reason or _NO_REASON
        if specific.permission_decision == "deny" or printed.decision in ("block", "deny"):
            self.objections.append(reason)
        elif specific.permission_decision in ("ask", "defer"):
            self.questions.append(reason)
        if not printed.goes_on:
            self.halts.append(printed.stop_reason or _NO_REASON)
        if specific.additional_context:
            self.for_model.append(specific.additional_context)
        if printed.system_message:
            self.for_user.append(printed.system_message)
        if specific.updated_input is not None:
            self.updated_input = specific.updated_input

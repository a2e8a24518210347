"""Writing hooks in Claude Code's format."""

import json
import shlex
from typing import Any


def on(command: str, matcher: str = "", **options: Any) -> dict[str, Any]:
    return {"matcher": matcher, "hooks": [{"type": "command", "command": command, **options}]}


def printing(**answer: Any) -> str:
    """A command that answers with this JSON."""
    return f"echo {shlex.quote(json.dumps(answer))}"


def deciding(decision: str, reason: str = "", **more: Any) -> str:
    specific = {"permissionDecision": decision, "permissionDecisionReason": reason, **more}
    return printing(hookSpecificOutput={"hookEventName": "PreToolUse", **specific})

"""The scores that graders write to files."""

import contextlib
import json
import math
import re
from pathlib import Path
from typing import Any

from whorl.core.text import decode
from whorl.lab.tasks.task import GraderFailure

NAMES = ("reward.json", "reward.txt")  # the first wins, as in Harbor
MENTION = re.compile(r"REWARD_FILE|reward\.(?:txt|json)")


def named_by(grader: str, logs: Path, workspace: Path) -> list[Path]:
    """Return the reward files that a grader's text names, the one that counts first."""
    in_logs = [name for name in NAMES if name in grader.replace("REWARD_FILE", "reward.txt")]
    in_workspace = [name for name in NAMES if re.search(rf"(?<!verifier/){re.escape(name)}", grader)]
    return [logs / name for name in in_logs] + [workspace / name for name in in_workspace]


def read(paths: list[Path], lowest: float, highest: float) -> float | None:
    """Return the score in the first of these files that exists. Raises `GraderFailure`."""
    for path in paths:
        if path.is_file() and not path.is_symlink():
            reward = _number_in(path)
            if not lowest <= reward <= highest:
                raise GraderFailure(
                    f"The grader's reward, {reward:g}, is not from {lowest:g} to {highest:g}. "
                    "For another range, set range under [grade] in task.toml."
                )
            return reward
    return None


def _number_in(path: Path) -> float:
    with path.open("rb") as file:
        text = decode(file.read(1 << 16))
    with contextlib.suppress(ValueError, TypeError, RecursionError, OverflowError):
        value: Any = json.loads(text) if text.lstrip().startswith("{") else text
        if isinstance(value, dict):
            only = next(iter(value.values())) if len(value) == 1 else None
            value = value.get("reward", value.get("score", only))
        if math.isfinite(float(value)):
            return float(value)
    raise GraderFailure(f"The grader's {path.name} is not a score: {text[:80]!r}")

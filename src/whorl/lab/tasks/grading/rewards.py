"""The scores that graders write to files."""

import contextlib
import json
import math
from pathlib import Path
from typing import Any

from whorl.core.text import decode
from whorl.lab.tasks.task import GraderFailure

NAMES = ("reward.json", "reward.txt")  # the first wins, as in Harbor


def read(*folders: Path) -> float | None:
    """Return the score in the first reward file that these folders have."""
    for path in (folder / name for folder in folders for name in NAMES):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                text = decode(file.read(1 << 16))
            with contextlib.suppress(ValueError, TypeError, RecursionError):
                value: Any = json.loads(text) if text.lstrip().startswith("{") else text
                if isinstance(value, dict):
                    only = next(iter(value.values())) if len(value) == 1 else None
                    value = value.get("reward", value.get("score", only))
                if math.isfinite(float(value)):
                    return float(value)
            raise GraderFailure(f"The grader's {path.name} is not a score: {text[:80]!r}")
    return None

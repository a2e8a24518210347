"""The keys under `env.agent.harness`. docs/evaluation/other-runners.md describes each."""

import os
from pathlib import Path
from typing import Any

import pydantic
from verifiers.v1 import HarnessConfig

from whorl.core import jsonfile
from whorl.core.errors import UsageError
from whorl.core.settings import Settings
from whorl.features.learning.harness import flattened


class Config(HarnessConfig):
    ledger: Path | None = None
    """A harness ledger that each rollout starts with a copy of."""
    settings: dict[str, Any] = {}
    """Whorl's, by their names in settings.json."""
    context_window: pydantic.PositiveInt = 128_000
    """The model's, in tokens."""
    compact: bool = False
    """Let the context be compacted, which starts a new branch of the trace."""
    vision: bool = False
    """Show the model the images of cells, even if the prompt has none."""
    python: str | None = None
    """An interpreter in the runtime that has this Whorl. Without one, Whorl is installed there."""

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        try:
            settings = jsonfile.convert(self.settings, Settings, "settings")
            self.read_ledger()  # now, or verifiers would show a traceback
        except UsageError as error:
            raise ValueError(str(error)) from None
        if ("autoRefine" in self.settings and settings.auto_refine) or settings.fallback_model:
            raise ValueError(
                "settings: autoRefine and fallbackModel make calls that the policy did not choose."
            )
        if self.disabled_tools:
            raise ValueError("disabled_tools: Whorl has one tool. To refuse some cells, use settings.deny.")

    def read_ledger(self) -> bytes:
        if self.ledger is None:
            return b""
        path = Path(os.path.expanduser(self.ledger))
        if not path.is_file():
            raise UsageError(f"ledger: there is no file {path}.")
        flattened.read(path)
        return path.read_bytes()

"""Tasks from real work: a gated run's prompt, starting checkpoint and gates become a task folder."""

from whorl.lab.capture.collection import USUAL, Report, one, sweep
from whorl.lab.capture.runs import gated_runs

__all__ = ["USUAL", "Report", "gated_runs", "one", "sweep"]

"""Writing an evaluation's patches in the form that SWE-bench's official grader reads."""

import json
from typing import Any

from whorl.core import files
from whorl.lab.results.folder import ResultsFolder
from whorl.lab.results.row import Row
from whorl.lab.tasks.task import PATCH_FILE

CAUTION = (
    "Any score here is from this machine. An official one needs SWE-bench's own Docker grader, "
    "run on predictions.jsonl."
)


def are_made_by(manifest: dict[str, Any]) -> bool:
    return bool(manifest["config"]["tasks"].get("kind") == "swe-bench")


def write(results: ResultsFolder, rows: list[Row]) -> None:
    """Write one file for each repeat. A failed agent has an empty patch, and one to run again has none."""
    lines: dict[int, list[bytes]] = {0: []}
    for row in rows:
        path = results.rollout_folder(row.task, row.repeat) / PATCH_FILE
        if path.is_file() or row.is_scored:
            patch = path.read_bytes().decode(errors="replace") if path.is_file() else ""
            prediction = {"instance_id": row.task, "model_name_or_path": row.model, "model_patch": patch}
            lines.setdefault(row.repeat, []).append(json.dumps(prediction).encode() + b"\n")
    for repeat, own in lines.items():
        files.replace(results.folder / f"predictions{f'-{repeat}' if repeat else ''}.jsonl", own, 0o644)

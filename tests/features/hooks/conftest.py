import json

import pytest


class Recorder:
    """A hook that keeps what it is given."""

    def __init__(self, path):
        self.path, self.command = path, f"cat >> {path}"

    def seen(self, event=None):
        rows = map(json.loads, self.path.read_text().splitlines() if self.path.exists() else ())
        return [row for row in rows if event in (None, row["hook_event_name"])]


@pytest.fixture
def recorder(whorl):
    return Recorder(whorl.root / "tmp" / "seen.jsonl")

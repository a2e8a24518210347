import json

import pytest


@pytest.fixture
def plan():
    def as_json(*edits, **more):
        defaults = {"action": "create", "kind": "memory"}
        fields = {"summary": "A lesson.", "rationale": "It failed.", "expectedOutcome": "It passes."}
        return json.dumps(fields | {"edits": [defaults | each for each in edits]} | more)

    return as_json

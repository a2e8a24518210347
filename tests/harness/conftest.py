import json

import pytest

from whorl.clock import Clock
from whorl.harness.store import Harness, shared_ledgers
from whorl.harness.wishes import Wish


@pytest.fixture
def store(whorl):
    """The project's and the global scope, as another process would edit them."""
    return Harness(shared_ledgers(whorl.home / "harness", whorl.project), Clock())


@pytest.fixture
def teach(store):
    def create(title, content, kind="memory", scope="global", id=None, **fields):
        wish = Wish("create", kind, scope, id, {"title": title, "content": content, **fields})
        return store.commit([wish], "test", "a test")[0].change.edit

    return create


@pytest.fixture
def plan():
    def as_json(*edits, **more):
        defaults = {"action": "create", "kind": "memory"}
        fields = {"summary": "A lesson.", "rationale": "It failed.", "expectedOutcome": "It passes."}
        return json.dumps(fields | {"edits": [defaults | each for each in edits]} | more)

    return as_json

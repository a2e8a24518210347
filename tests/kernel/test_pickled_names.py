"""Every name that a stored pickle can hold still leads somewhere.

If this fails after a move, add a row to former_names.py. Never change or remove a name here.
"""

import io
import pickle

from whorl.kernel.inside.values.former_names import Unpickler, present_module

# A skill's `run` is saved as code that uses the globals of Whorl's module, so those are among the names.
NAMES = {
    "whorl.core.errors": "WhorlError UsageError MissingKey OverBudget",
    "whorl.features.conversation.in_kernel.history": "Record History",
    "whorl.features.learning.in_kernel.harness": "Record Harness",
    "whorl.features.learning.in_kernel.skills": "Skill _Finder _named Future Pending _running asyncio inspect ready state",
    "whorl.features.subagents.in_kernel.queries": "QueryFailed _Queries",
    "whorl.features.subagents.in_kernel.rlm": "ChildFailed Handle _Map Rlm",
    "whorl.features.tools.in_kernel.editing": "EditError",
    "whorl.features.tools.in_kernel.files.contents": "EditError",
    "whorl.features.variables.in_kernel.eviction": "_reborn",
    "whorl.kernel.inside.functions.calling": "Ready _Nothing _Plain _Truth",
    "whorl.kernel.inside.functions.commands": "Group",
    "whorl.kernel.inside.functions.pending": "NotAwaited Pending Tracker",
    "whorl.kernel.inside.functions.slow_calls": "SlowCall",
    "whorl.kernel.inside.shell_commands.failures": "FailedCommand",
    "whorl.kernel.inside.shell_commands.jobs": "BashResult Job",
    "whorl.kernel.inside.values.buffers": "_map _view _is_copy",
    "whorl.kernel.inside.values.changes": "Change _fail",
    "whorl.kernel.inside.values.module_state": "_replace _restore_module",
    "whorl.kernel.inside.values.package_state": "_call_in _assign",
    "whorl.kernel.inside.values.pickling": "_function _set_attributes _code _cell _module _cache _attribute _memory_view",
    "whorl.kernel.inside.values.snapshot": "_unpack _item",
}
EARLIER_MODULES = [
    "whorl.errors",
    "whorl.kernel.api.calling",
    "whorl.kernel.api.commands",
    "whorl.kernel.api.editing",
    "whorl.kernel.api.failures",
    "whorl.kernel.api.harness",
    "whorl.kernel.api.history",
    "whorl.kernel.api.pending",
    "whorl.kernel.api.queries",
    "whorl.kernel.api.recursion",
    "whorl.kernel.api.shell",
    "whorl.kernel.api.skills",
    "whorl.kernel.api.slow",
    "whorl.kernel.inside.buffers",
    "whorl.kernel.inside.changes",
    "whorl.kernel.inside.eviction",
    "whorl.kernel.inside.module_state",
    "whorl.kernel.inside.package_state",
    "whorl.kernel.inside.pickling",
    "whorl.kernel.inside.snapshot",
]


def reference(module, name):
    """The opcodes by which a pickle names something."""
    return f"V{module}\nV{name}\n".encode() + pickle.STACK_GLOBAL


def test_every_name_that_the_pickler_can_write_loads():
    for module, names in NAMES.items():
        for name in names.split():
            Unpickler(io.BytesIO(reference(module, name) + pickle.STOP)).load()


def test_every_earlier_module_leads_to_one_of_those():
    assert set(map(present_module, EARLIER_MODULES)) <= set(map(present_module, NAMES))


def test_earlier_names_load_before_and_after_a_value_that_fails(whorl):
    load_module = reference("whorl.kernel.inside.pickling", "_module")
    values = {
        "before": reference("whorl.kernel.api.editing", "EditError"),
        "broken": reference("gone", "Thing"),
        "after": reference("whorl.kernel.api.history", "Record"),
        "module": load_module + b"(Vwhorl.kernel.api.commands\n]tR",
    }
    stream = pickle.dumps((list(values), False)) + b"]\x94."
    stream += b"".join(value + b"\x85\x94." for value in values.values())
    (whorl.project / "payload").write_bytes(stream)
    cell = """import os; from whorl.features.subagents.in_kernel import payloads
list(payloads.receive(os.open('payload', 0))), before.__name__, after is type(history[0]), module.Group is type(goal)"""
    assert whorl.cells(cell) == ["(['broken'], 'EditError', True, True)"]


def test_a_commands_function_is_saved_by_name_and_not_as_code(whorl):
    whorl.cells("status, harness = compact.status, rlm.harness")
    (result,) = whorl.cells("status is compact.status, harness is rlm.harness", flags=("-c",))
    assert result.endswith("(True, True)")

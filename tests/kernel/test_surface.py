"""The names that a cell can reach. Each is a promise, so a new one must be added here on purpose."""

import ast

import pytest

pytestmark = pytest.mark.warm

VERBS = [
    f"{verb}_{kind}"
    for verb in ("create", "update", "delete")
    for kind in ("memory", "prompt_note", "skill", "subagent")
]
SURFACE = {
    "ChildFailed": "handle",
    "QueryFailed": "",
    "agent_message": "list_agents send",
    "agent_observe": "get_agent list_agents recent_messages",
    "apply_patch": "",
    "ask": "",
    "attach_image": "",
    "bash": "jobs",
    "checklist": "done set show",
    "compact": "run status",
    "edit": "",
    "goal": "block complete create get",
    "grep": "",
    "help": "",
    "history": "count hide index pin search unpin",
    "llm_query": "",
    "llm_query_batched": "",
    "mcp": "call_tool get_prompt list_prompts list_resource_templates list_resources list_tools read_resource",
    "notify": "",
    "read_output": "",
    "read": "",
    "refine": "run status",
    "rlm": "attempts delete_subagent find_models harness list_subagents map map_result reply run spawn",
    "rlm_heartbeat": "create delete list update",
    "webfetch": "",
    "websearch": "",
    "write": "",
}
VALUES = {
    "rlm.harness": f"get history list overview record_outcome record_refinement rollback search {' '.join(VERBS)}",
    "job": "kill pid poll send tail wait wait_for close throw",  # the last two make it a coroutine
    "result": "exit_code output timed_out",
    "history[0]": "code cwd entry excerpt id role session show text time",
}
SURVEY = f"""
import builtins
job = bash('true'); result = await job
ours = [name for name, value in vars(builtins).items() if str(getattr(value, '__module__', '')).startswith('whorl')]
{{each: sorted(n for n in dir(eval(each)) if n[0] != '_' and not hasattr(Exception, n)) for each in [*ours, *{list(VALUES)}]}}
"""


def test_a_cell_reaches_only_the_documented_names(whorl):
    (found,) = whorl.cells(SURVEY)
    assert ast.literal_eval(found) == {
        name: sorted(names.split()) for name, names in (SURFACE | VALUES).items()
    }


def test_a_wrong_call_of_a_method_shows_the_right_one(whorl):
    calls = {
        "job = bash('true'); await job; job.tail(n=5)": "tail(lines=20)",
        "job.kill(9)": "kill()",
        "rlm.list_subagents('running')": "list_subagents()",
        "rlm.harness.overview('memory')": "overview()",
        "rlm.harness.update_prompt_note('a', code='1')": (
            "update_prompt_note(id, title=None, content=None, global_=False, scope=None, *, cause='', eff"
        ),
    }
    for result, usage in zip(whorl.cells(*calls), calls.values(), strict=True):
        assert f"Call it as {usage}" in result

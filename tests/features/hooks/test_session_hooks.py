import json

import pytest

from testbed.hooks import on, printing
from testbed.scratch import eventually
from testbed.scripted import run
from testbed.troupe import Troupe

pytestmark = pytest.mark.warm


def test_a_stop_hook_sends_the_agent_back_until_it_is_content(whorl, model, recorder):
    demand = f"{recorder.command}; test -e tested || {{ echo Run the tests. >&2; exit 2; }}"
    whorl.settings(hooks={"Stop": [on(demand)]})
    model.script("early", run("Path('tested').touch()"), "done")
    assert whorl("-p", "go").stdout == "done\n"
    assert "Run the tests." in model.requests[1].last
    assert [(row["stop_hook_active"], row["last_assistant_message"]) for row in recorder.seen()] == [
        (False, "early"),
        (True, "done"),
    ]


@pytest.mark.slow
def test_a_stop_hook_reads_the_transcript_and_leaves_older_answers_alone(whorl, model):
    model.script(run("6 * 7"), "old", "A summary.", "new")
    whorl("-p", "go")
    texts = """jq -c '.message.content | if type == "array" then .[0] | .text // .input.code // .content else . end'"""
    whorl.settings(hooks={"Stop": [on(f'{texts} "$(jq -r .transcript_path)" >> read')]})
    assert whorl("-p", "-c", "/compact", "more").returncode == 0
    read = map(json.loads, (whorl.project / "read").read_text().splitlines())
    assert list(read) == ["go", "6 * 7", "42", "old", "more", "new"]


@pytest.mark.slow
def test_a_stop_hook_cannot_loop_for_ever(whorl, model):
    whorl.settings(hooks={"Stop": [on(printing(decision="block", reason="Never."))]})
    model.otherwise = "done"
    finished = whorl("-p", "go")
    assert finished.returncode and "still objects after 8 more turns: Never." in finished.stderr
    assert len(model.requests) == 9
    whorl("-p", "-c", "again")
    assert len(model.requests) == 18


def test_hooks_add_to_a_message_or_refuse_it(whorl, model):
    guard = """jq -r .prompt | grep -q Apollo && { echo No code names. >&2; exit 2; }; echo It is Friday."""
    context = printing(hookSpecificOutput={"additionalContext": "The branch is main."})
    whorl.settings(hooks={"UserPromptSubmit": [on(guard)], "SessionStart": [on(context, "startup")]})
    model.otherwise = "done"
    refused = whorl("-p", "Ship Apollo")
    assert refused.returncode and "No code names." in refused.stderr and not model.requests
    whorl.settings(hooks={"UserPromptSubmit": [on(guard)]})
    assert whorl("-p", "-c", "Ship it").stdout == "done\n"
    sent = json.dumps(model.requests[0].body)
    assert [sent.count(text) for text in ("Apollo", "It is Friday.", "The branch is main.", "Ship it")] == [
        0,
        1,
        1,
        1,
    ]


@pytest.mark.slow
def test_the_events_of_a_session_and_its_sub_agent(whorl, model, recorder):
    events = (
        "SessionStart",
        "UserPromptSubmit",
        "PreToolUse",
        "SubagentStop",
        "Stop",
        "PreCompact",
        "SessionEnd",
    )
    whorl.settings(hooks={event: [on(recorder.command)] for event in events})
    Troupe(model, root=["> await (await rlm('child', name='helper')).result()"], child=["> !true"])
    assert whorl("-p", "root").stdout == "ok\n"
    eventually(lambda: recorder.seen("SessionEnd"))
    assert [row["hook_event_name"] for row in recorder.seen()] == [*events[:5], "SessionEnd"]
    assert [row.get("agent_type") for row in recorder.seen()[1:5]] == [None, "helper", "helper", None]
    model.otherwise = "A summary."
    assert whorl("-p", "-c", "more", "/compact the plan", "last").returncode == 0
    assert [row["source"] for row in recorder.seen("SessionStart")] == ["startup", "resume", "compact"]
    assert [(row["trigger"], row["custom_instructions"]) for row in recorder.seen("PreCompact")] == [
        ("manual", "the plan")
    ]


@pytest.mark.slow
def test_an_idle_session_notifies(whorl, model, recorder):
    whorl.settings(hooks={"Notification": [on(recorder.command, "idle_prompt")]})
    whorl.env["WHORL_CLOCK"] = "100"
    model.script("done")
    whorl.detach("go")
    assert [row["notification_type"] for row in eventually(recorder.seen)] == ["idle_prompt"]


def test_what_cannot_run_is_named_and_wrong_settings_are_explained(whorl):
    hooks = {
        "CwdChanged": [on("true")],
        "PostToolUse": [on("true", "TodoWrite")],
        "preToolUse": [on("true")],
        "Stop": [{"hooks": [{"type": "prompt", "prompt": "?"}]}, on("true")],
    }
    whorl.settings(hooks=hooks)
    listed = whorl("-p", "/hooks")
    assert listed.stdout == "Stop  *  true\n"
    assert (
        listed.stderr.count(
            "CwdChanged, PostToolUse for TodoWrite, preToolUse (did you mean PreToolUse?), Stop of the type prompt"
        )
        == 1
    )
    whorl.settings(hooks=hooks, disableAllHooks=True)
    assert whorl("-p", "/hooks").stdout == "No hooks are in force.\n"
    whorl.settings(hooks={"PreToolUse": [on("true", "Bash(")]})
    wrong = whorl("-p", "/hooks")
    assert wrong.returncode == 2 and "the matcher 'Bash(' is not a regular expression" in wrong.stderr

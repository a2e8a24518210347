import itertools
import json
import signal

import pytest

from testbed.scratch import alive, eventually, written
from testbed.scripted import error, run

pytestmark = pytest.mark.warm


def events(finished):
    return [json.loads(line) for line in finished.stdout.split("\n")[:-1]]


def outline(found):
    steps = (each.get("assistantMessageEvent", each)["type"] for each in found)
    return " ".join(name for name, _ in itertools.groupby(steps) if name != "tool_execution_update")


def test_a_run_is_told_in_prime_agents_events(whorl, model):
    whorl.models({"id": "m", "cost": {"input": 1, "output": 10}})
    model.script(run("print(12)", "1 / 0", text="Looking."), "The total\u2028is 12.")
    finished = whorl("--mode", "json", "Total the rows.")
    found = events(finished)
    cell = "tool_execution_start tool_execution_end message_start message_end"
    call = "toolcall_start toolcall_delta"
    assert outline(found) == (
        "session agent_start turn_start message_start message_end message_start text_start text_delta text_end "
        f"{call} {call} toolcall_end message_end {cell} {cell} turn_end "
        "turn_start message_start text_start text_delta text_end message_end turn_end agent_end"
    )
    assert finished.returncode == 0 and finished.stdout.isascii() and found[0]["id"] == whorl.logs()[0].stem
    asked, called, printed, failed, answered = found[-1]["messages"]
    assert (
        asked["content"] == [{"type": "text", "text": "Total the rows."}]
        and called["stopReason"] == "toolUse"
    )
    assert called["content"][1] == {
        "type": "toolCall",
        "id": printed["toolCallId"],
        "name": "ipython",
        "arguments": {"code": "print(12)"},
    }
    assert (printed["details"]["stdout"], printed["isError"]) == ("12", False)
    assert (failed["details"]["error"]["ename"], failed["details"]["error"]["evalue"]) == (
        "ZeroDivisionError",
        "division by zero",
    )
    assert answered["content"][0]["text"] == "The total\u2028is 12." and answered["usage"]["cost"][
        "output"
    ] == pytest.approx(1e-4)
    deltas = [each["assistantMessageEvent"] for each in found if each["type"] == "message_update"]
    assert (
        "".join(each["delta"] for each in deltas if each["type"] == "text_delta")
        == "Looking.The total\u2028is 12."
    )
    assert next(each for each in found if each["type"] == "tool_execution_update")["partialResult"][
        "content"
    ][0]["text"].startswith("12")


def test_retries_commands_refinements_and_failures_are_events_and_the_exit_code_is_true(whorl, model):
    plan = json.dumps({"edits": [{"action": "create", "kind": "memory", "title": "T", "content": "C"}]})
    model.script(error(503, "Busy", {"Retry-After": "0"}), "one", plan, error(400, "No such model"))
    finished = whorl("--mode", "json", "first", "/refine", "second")
    found = events(finished)
    assert [each["type"] for each in found if "retry" in each["type"]] == [
        "auto_retry_start",
        "auto_retry_end",
    ]
    assert any("Refined the harness" in str(each.get("message", {}).get("content")) for each in found)
    first, second = (each["messages"][-1] for each in found if each["type"] == "agent_end")
    assert (
        first["stopReason"] == "stop"
        and second["stopReason"] == "error"
        and "No such model" in second["errorMessage"]
    )
    assert finished.returncode == 1 and found[-1]["type"] == "agent_end"


@pytest.mark.parametrize("mode", ["json", "rpc"])
def test_a_closed_stdout_ends_the_run_quietly(whorl, model, mode):
    model.script(run("!echo $$ > pid; while true; do echo more; sleep 0.05; done"))
    client = whorl.start("--mode", mode, "go")
    pid = int(written(whorl.project / "pid"))
    client.stdout.close()
    assert (client.wait(60), client.stderr.read()) == (0, "") and eventually(lambda: not alive(pid))


def test_an_interrupted_run_still_ends(whorl, model):
    model.script(run("!echo up > up; sleep 99"))
    client = whorl.start("--mode", "json", "go")
    written(whorl.project / "up"), client.send_signal(signal.SIGINT)
    last = json.loads(client.communicate(timeout=60)[0].splitlines()[-1])
    assert (client.returncode, last["type"], last["messages"][-1]["stopReason"]) == (
        130,
        "agent_end",
        "aborted",
    )

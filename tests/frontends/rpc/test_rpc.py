import base64
import io
import json
import os
import signal
import subprocess
import threading

import pytest
from PIL import Image

from testbed.scratch import written
from testbed.scripted import Raw, Reply, error, run, sse

pytestmark = pytest.mark.warm


class Client:
    def __init__(self, whorl, *flags):
        self.process, self.heard = whorl.start("--mode", "rpc", *flags, stdin=subprocess.PIPE), []

    def write(self, line):
        self.process.stdin.write(line + "\n")
        self.process.stdin.flush()

    def until(self, kind):
        while True:
            self.heard.append(json.loads(self.process.stdout.readline()))
            if self.heard[-1]["type"] == kind:
                return self.heard[-1]

    def ask(self, kind, **fields):
        self.write(json.dumps({"id": (name := str(len(self.heard))), "type": kind, **fields}))
        response = self.until("response")
        assert (response["id"], response["command"]) == (name, kind)
        return response.get("data") if response["success"] else response["error"]

    def prompt(self, message, **fields):
        assert self.ask("prompt", message=message, **fields) is None
        return self.until("agent_end")["messages"][-1]["content"][0]["text"]


def test_state_models_statistics_and_compaction(whorl, model):
    whorl.models(
        {"id": "m"},
        {
            "id": "seer",
            "input": ["text", "image"],
            "contextWindow": 50_000,
            "cost": {"input": 2, "output": 4},
        },
    )
    model.script(run("1"), "One.", "Notes.")
    model.pages["/v1/models"] = {"data": [{"id": "m"}, {"id": "served"}]}
    client = Client(whorl)
    state = client.ask("get_state")
    assert (state["model"]["id"], state["isStreaming"], state["messageCount"], state["goal"]["status"]) == (
        "m",
        False,
        0,
        "idle",
    )
    assert client.ask("get_last_assistant_text") == {"text": None}
    assert [each["id"] for each in client.ask("get_available_models")["models"]] == ["m", "seer", "served"]
    assert client.ask("set_model", provider="mine", modelId="seer")["cost"]["output"] == 4
    assert client.ask("set_thinking_level", level="high") is None
    assert client.ask("bash", command="echo $((6 * 7)); false") == {
        "output": "42",
        "exitCode": 1,
        "cancelled": False,
        "truncated": False,
    }
    Image.new("RGB", (2, 2)).save(picture := io.BytesIO(), "PNG")
    image = {"type": "image", "data": base64.b64encode(picture.getvalue()).decode(), "mimeType": "image/png"}
    assert client.prompt("Look", images=[image]) == "One."
    kinds = [each["type"] for each in client.heard]
    assert kinds[kinds.index("agent_start") - 1] == "response"
    assert (
        model.requests[0].body["model"] == "seer"
        and b"image/png" in model.requests[0].raw
        and "42" in model.requests[0].texts("user")[0]
    )
    assert [each["role"] for each in client.ask("get_messages")["messages"]] == [
        "custom",
        "user",
        "assistant",
        "toolResult",
        "assistant",
    ]
    stats = client.ask("get_session_stats")
    assert (stats["toolCalls"], stats["tokens"]["output"], stats["contextUsage"]["contextWindow"]) == (
        1,
        20,
        50_000,
    ) and stats["cost"] > 0
    assert client.ask("set_session_name", name="rows") is None and client.heard[-2] == {
        "type": "session_info_changed",
        "name": "rows",
    }
    assert (
        client.ask("compact", customInstructions="the sums")["summary"] == "Notes."
        and "the sums" in model.requests[2].last
    )
    assert [each["type"] for each in client.heard[-3:-1]] == ["compaction_start", "compaction_end"]
    state = client.ask("get_state")
    assert (state["sessionName"], state["thinkingLevel"]) == ("rows", "high")
    assert {"name": "undo", "source": "extension"}.items() <= next(
        e for e in client.ask("get_commands")["commands"] if e["name"] == "undo"
    ).items()
    assert (
        client.ask("prompt", message="/usage") is None
        and "3 calls" in client.until("message_end")["message"]["content"]
    )


def test_steering_follow_ups_and_aborting(whorl, model):
    os.mkfifo(gate := whorl.project / "gate")
    model.script(run("!cat gate"), "steered", "followed", run("!echo up > up; sleep 99"), "after")
    client = Client(whorl)
    client.ask("prompt", message="go")
    client.until("tool_execution_start")
    client.ask("follow_up", message="later"), client.ask("steer", message="now")
    state = client.ask("get_state")
    assert state["isStreaming"] and state["sessionActions"] == {
        "queuedCount": 2,
        "steering": ["now"],
        "followUps": ["later"],
    }
    gate.write_text("open")
    assert client.until("agent_end")["messages"][-1]["content"][0]["text"] == "followed"
    assert [each.last for each in model.requests] == ["go", "now", "later"]

    (
        client.ask("prompt", message="sleep"),
        written(whorl.project / "up"),
        client.ask("follow_up", message="dropped"),
    )
    assert client.ask("abort") is None and client.heard[-2]["messages"][-1]["stopReason"] == "aborted"
    assert client.prompt("again") == "after" and b"dropped" not in model.requests[-1].raw


def test_messages_queued_behind_a_failure_are_answered_when_stdin_ends(whorl, model):
    os.mkfifo(gate := whorl.project / "gate")
    model.script(run("!cat gate"), error(404, "No"), error(404, "No again"), "answered")
    client = Client(whorl)
    client.ask("prompt", message="go")
    client.until("tool_execution_start")
    client.ask("follow_up", message="second"), client.ask("follow_up", message="third")
    gate.write_text("open")
    assert client.until("agent_end")["messages"][-1]["stopReason"] == "error" and len(model.requests) == 2
    client.process.stdin.close()
    endings = [client.until("agent_end")["messages"][-1] for _ in range(2)]
    assert [each["stopReason"] for each in endings] == ["error", "stop"] and client.process.wait(60) == 0
    assert [each["content"][0]["text"] for each in whorl.entries("input")] == ["go", "second", "third"]


def test_moving_between_sessions(whorl, model):
    model.otherwise = lambda asked: " ".join(asked.texts("user"))
    client = Client(whorl)
    client.prompt("a"), client.prompt("b")
    first = client.ask("get_state")["sessionFile"]
    assert client.ask("clone") == {"cancelled": False} and client.prompt("c") == "a b c"
    second = client.ask("get_fork_messages")["messages"][1]
    assert (
        client.ask("fork", entryId=second["entryId"]) == {"text": "b", "cancelled": False}
        and client.prompt("d") == "a d"
    )
    assert (
        client.ask("new_session", parentSession=first) == {"cancelled": False} and client.prompt("e") == "e"
    )
    assert "Cannot read" in client.ask(
        "switch_session", sessionPath="/nowhere.jsonl"
    ) and "not a user" in client.ask("fork", entryId="x")
    assert (
        client.ask("switch_session", sessionPath=first) == {"cancelled": False}
        and client.prompt("f") == "a b f"
    )
    assert [each["state"] for each in whorl.json("list")] == ["idle", "inactive", "inactive", "inactive"]


def test_bad_lines_get_errors_and_the_stream_goes_on_to_finish_its_work(whorl, model):
    model.script("done")
    bad = b'{"type": \n[1]\n\xff\n\n{"id": 8, "type": "nonsense"}\r\n{"id": 9, "type": "prompt"}\n{"type": "set_thinking_level", "level": "vast"}\n'
    finished = whorl(
        "--mode", "rpc", piped=b"\xef\xbb\xbf" + bad + '{"type": "prompt", "message": "a\u2028b"}'.encode()
    )
    found = [json.loads(line) for line in finished.stdout.splitlines()]
    responses = [each for each in found if each["type"] == "response"]
    assert [each["success"] for each in responses] == [False] * 6 + [True] and responses[0][
        "command"
    ] == "parse"
    assert responses[3] == {
        "id": 8,
        "type": "response",
        "command": "nonsense",
        "success": False,
        "error": "Unknown command: nonsense",
    }
    assert "message is missing" in responses[4]["error"] and "choose from off" in responses[5]["error"]
    assert (finished.returncode, found[-1]["type"], model.requests[0].last) == (0, "agent_end", "a\u2028b")


def test_export_html(whorl, model):
    model.script("The answer.")
    client = Client(whorl)
    client.prompt("go")
    assert client.ask("export_html", outputPath="page.html") == {"path": str(whorl.project / "page.html")}
    assert "The answer." in (whorl.project / "page.html").read_text()


def test_a_run_that_is_left_ends_whole_and_leaks_nothing_into_the_next(whorl, model):
    def halfway():
        yield sse({"choices": [{"index": 0, "delta": {"content": "Half"}}]})
        over.wait(60)

    over = threading.Event()
    whorl.models({"id": "m"}, {"id": "other"})
    model.script(run("!sleep 99"), Raw(halfway()), "Whole.")
    client = Client(whorl)
    client.ask("set_model", provider="mine", modelId="other")
    for begun in ("tool_execution_start", "message_update"):
        client.ask("prompt", message="go"), client.until(begun), client.ask("new_session")
        assert client.heard[-2]["messages"][-1]["stopReason"] == "aborted"
    over.set()
    assert client.prompt("go") == "Whole." and model.requests[-1].body["model"] == "other"
    kinds = [each["type"] for each in client.heard]
    for name in ("agent", "turn", "message", "tool_execution"):
        assert kinds.count(f"{name}_start") == kinds.count(f"{name}_end")

    client.write(json.dumps({"type": "bash", "command": "echo up > up; sleep 99"}))
    written(whorl.project / "up"), client.write('{"type": "new_session"}')
    responses = {each["command"]: each for each in (client.until("response"), client.until("response"))}
    # Leaving interrupts the session and then unloads it, and the command may answer between the two.
    ran = responses["bash"]
    assert ran["data"]["cancelled"] if ran["success"] else "ended while the command ran" in ran["error"]


def test_a_piped_message_waits_for_the_slash_command_before_it(whorl, model):
    whorl.models({"id": "m"}, {"id": "other"})
    model.script("done")
    piped = "".join(json.dumps({"type": "prompt", "message": each}) + "\n" for each in ("/clone", "go"))
    found = [
        json.loads(line)
        for line in whorl("--mode", "rpc", "/model other", piped=piped.encode()).stdout.splitlines()
    ]
    assert [each["stopReason"] for each in found[-1]["messages"][1:]] == ["stop"]
    assert model.requests[0].body["model"] == "other"


@pytest.mark.parametrize("flags", [(), ("--no-session",)])
def test_switching_to_another_agents_file_imports_it_once(whorl, model, flags):
    header = {
        "type": "session",
        "version": 1,
        "id": "x",
        "timestamp": "2025-01-01T00:00:00Z",
        "cwd": str(whorl.project),
    }
    said = {"type": "message", "message": {"role": "user", "content": "long ago"}}
    (source := whorl.project / "pi.jsonl").write_text(text := f"{json.dumps(header)}\n{json.dumps(said)}\n")
    model.otherwise = "ok"
    client = Client(whorl, *flags)
    for message in ("first", "second"):
        assert client.ask("switch_session", sessionPath="pi.jsonl") == {"cancelled": False}
        client.prompt(message)
    assert b"long ago" in model.requests[1].raw and b"first" in model.requests[1].raw
    assert source.read_text() == text and len(whorl.logs()) == (0 if flags else 1)
    for bad in ("", "a\0/b"):
        assert "not the path" in client.ask("switch_session", sessionPath=bad)


@pytest.mark.cold
def test_a_client_goes_on_after_the_daemon_is_killed_or_its_session_is_stopped(whorl, model):
    model.otherwise = "ok"
    client = Client(whorl)
    client.prompt("a")
    os.kill(daemon := whorl.daemon(), signal.SIGSTOP)
    client.write('{"type": "nonsense"}\n{"type": "get_state"}'), client.until("response")
    os.kill(daemon, signal.SIGKILL)
    state = client.until("response")["data"]
    whorl("stop", state["sessionId"]), client.ask("switch_session", sessionPath=state["sessionFile"])
    assert client.prompt("b") == "ok"


def test_the_last_text_is_a_whole_answer_and_never_a_piece(whorl, model):
    client = Client(whorl)
    model.script(Reply("forty-", finish="length"), "two")
    client.prompt("go")
    assert client.ask("get_last_assistant_text") == {"text": "forty-two"}
    model.otherwise = Reply("And then", finish="length")
    assert client.ask("prompt", message="more") is None
    client.until("agent_end")
    assert client.ask("get_last_assistant_text") == {"text": None}


def test_questions_are_dialogs_and_take_their_defaults_once_stdin_ends(whorl, model):
    cell = "print(await ask('Which?', ['a', 'b']), await ask('Name?'), await ask('Last?', default='z'))"
    model.script(run(cell), "done")
    client = Client(whorl)
    client.ask("prompt", message="go")
    first = client.until("extension_ui_request")
    assert (first["method"], first["title"], first["options"]) == ("select", "Question: Which?", ["a", "b"])
    client.write(json.dumps({"type": "extension_ui_response", "id": first["id"], "value": "b"}))
    assert client.until("extension_ui_request")["method"] == "input"
    client.write(json.dumps({"type": "prompt", "message": "Ada"}))
    client.until("extension_ui_request")
    client.process.stdin.close()
    assert model.wait_for(2).results == ["b Ada z"]

"""Each line from a client gets its answer, and each from an MCP server a value or an error."""

import json
import socket
import sys
from pathlib import Path

import pytest

from testbed import fuzz
from whorl.client.address import Address
from whorl.core.home import Home

pytestmark = pytest.mark.warm

INTERNAL = ("Error(", "Traceback")


def strictly(line):
    return json.loads(line, parse_constant=pytest.fail)


class Client:
    def __init__(self, whorl):
        address = Address(Home(whorl.home))
        self.socket = socket.socket(fileno=address.connect().detach())
        self.socket.settimeout(60)
        self.answers = self.socket.makefile("rb")
        self.ask({"id": 0, "method": "hello", "params": {"token": address.token(), "protocol": 1}})

    def ask(self, request):
        self.socket.sendall(fuzz.dumps(request) + b"\n")
        return next(each for each in map(strictly, self.answers) if "id" in each)

    def close(self):
        self.answers.close()
        self.socket.close()


@fuzz.rounds(150, 6000)
def test_the_daemon_answers_each_request_in_words(whorl, model, examples):
    model.otherwise = "ok"
    session, daemon, client = whorl.detach("hi"), whorl.daemon(), Client(whorl)
    log, cwd = str(whorl.logs()[-1]), str(whorl.project)
    opening = {"cwd": cwd, "env": {}, "resume": log}
    commands = {
        "label": {"name": "a", "entry": "4"},
        "session.name": {"name": "a"},
        "heartbeat": {"words": "every 9d a"},
    }
    requests = [
        ("page", {"log": log, "head": 3, "limit": 2}),
        ("watch", {"log": log, "after": 2}),
        ("unwatch", {"session": session}),
        ("family", {"log": log}),
        ("find", {"opening": opening}),
        ("rename", {"opening": opening, "name": "a"}),
        ("unschedule", {"opening": opening, "schedule": "a", "pause": True}),
        ("search", {"query": "hi", "cwd": cwd, "limit": 3}),
        ("list", {"folder": str(whorl.home / "sessions"), "live": False}),
        ("parse", {"session": session, "texts": ["/label a", "/nope"]}),
        ("glance", {"session": session, "agent": "a"}),
        ("send", {"session": session, "text": "a", "key": "k", "mode": "steer"}),
        *(
            ("command", {"session": session, "name": name, "arguments": given})
            for name, given in commands.items()
        ),
    ]
    faults = set()

    def attempt(rng):
        nonlocal client
        method, params = rng.choice(requests)
        request = {"id": 1, "method": method, "params": fuzz.mutated(params, rng)}
        error = client.ask(fuzz.mutated(request, rng) if fuzz.chance(10, rng) else request).get("error", {})
        if any(sign in error.get("message", "") for sign in INTERNAL):
            faults.add((method, error["message"][:100]))
        if error.get("kind") == "protocol":
            client.close()
            client = Client(whorl)

    examples.check(attempt)
    client.close()
    assert (faults, whorl.daemon()) == (set(), daemon), faults
    assert whorl("-p", "-r", session, "again").stdout == "ok\n"


def test_impossible_paths_and_counts_and_the_limit_on_nesting(whorl):
    whorl("list")
    client = Client(whorl)
    for method, params in [
        ("family", {"log": ""}),
        ("list", {"folder": "\ud83d"}),
        ("find", {"opening": {"cwd": "\0", "env": {}}}),
    ]:
        assert client.ask({"id": 1, "method": method, "params": params})["error"]["kind"] == "usage"
    search = {"query": "a", "cwd": str(whorl.project), "limit": 2**64}
    assert client.ask({"id": 1, "method": "search", "params": search})["result"] == []
    assert "result" in client.ask({"id": 1, "method": "status", "more": fuzz.nested(99)})
    assert (
        "over 100 levels"
        in client.ask({"id": 1, "method": "status", "more": fuzz.nested(100)})["error"]["message"]
    )
    client.close()


def answers(whorl, mode, lines):
    finished = whorl("--mode", mode, piped=b"\n".join([*lines, b""]), timeout=800)
    assert finished.returncode == 0, finished.stderr
    assert not any(sign in finished.stdout + finished.stderr for sign in INTERNAL)
    return [strictly(line) for line in finished.stdout.splitlines()]


@fuzz.rounds(80, 3000)
def test_rpc_answers_each_line(whorl, model, examples):
    model.otherwise = "ok"
    commands = [
        {"type": "get_state"},
        {"type": "set_session_name", "name": "a"},
        {"type": "set_thinking_level", "level": "low"},
        {"type": "set_model", "provider": "mine", "modelId": "m"},
        {"type": "fork", "entryId": "999999"},
        {
            "type": "steer",
            "message": "a",
            "images": [{"type": "image", "mimeType": "image/png", "data": "AAAA"}],
        },
        {"type": "follow_up", "message": "a"},
    ]
    lines = examples.collect(lambda rng: fuzz.spoiled(fuzz.dumps({"id": "1"} | rng.choice(commands)), rng))
    lines += (fuzz.dumps({"id": fuzz.nested(depth), "type": "get_state"}) for depth in (99, 100))
    responses = [each for each in answers(whorl, "rpc", lines) if each["type"] == "response"]
    assert len(responses) == len([line for line in lines if line.strip()])
    assert responses[-2]["success"] and "over 100 levels" in responses[-1]["error"]


@pytest.mark.slow
def test_an_editors_line_may_have_64_mib_and_nest_100_deep(whorl):
    def request(id, **more):
        return fuzz.dumps(
            {"jsonrpc": "2.0", "id": id, "method": "initialize", "params": {"protocolVersion": 1}} | more
        )

    within = [request(1).ljust(64 << 20), request(2, more=fuzz.nested(99))]
    past = [request(3).ljust((64 << 20) + 1), request(4, more=fuzz.nested(100)), request(float("nan"))]
    found = answers(whorl, "acp", [*past, *within])
    assert sorted(each["id"] for each in found if "result" in each) == [1, 2]
    for each, cause in zip(found, ["over 64 MiB", "over 100 levels", "not a finite number"], strict=False):
        assert cause in each["error"]["data"]["details"]


@pytest.mark.slow
@fuzz.rounds(60, 1000)
def test_any_result_of_an_mcp_tool_is_a_value_or_an_error_in_words(whorl, examples):
    server = {"command": sys.executable, "args": ["-I", str(Path(fuzz.__file__).with_name("unruly.py"))]}
    (whorl.home / "mcp.json").write_text(json.dumps({"mcpServers": {"bad": server}}))
    content = [
        {"type": "text", "text": "a"},
        {"type": "image", "mimeType": "image/png", "data": "AAAA"},
        {"type": "resource", "resource": {"uri": "a:b", "blob": "AAAA"}},
    ]
    sound = {"content": content, "structuredContent": {"a": [1]}, "isError": False}
    results = examples.collect(lambda rng: fuzz.dumps(fuzz.mutated(sound, rng)))
    # The SDK drops a line that it cannot parse, and the call then waits for its timeout.
    unread = (b"[" * 200, b"\\ud")
    kept = [each for each in results if each.startswith(b"{") and not any(mark in each for mark in unread)]
    (whorl.project / "results").write_bytes(b"\n".join([*kept, fuzz.dumps(sound)]))
    code = """for line in open('results'):
    try: last = await mcp.call_tool('bad', 'raw', dict(result=line), timeout=20)
    except Exception as error:
        if 'Error(' in str(error) and 'ints <' not in str(error) or 'no answer' in str(error): print(line[:250], str(error)[:200])
last[-1]"""
    assert whorl.cells(code) == ["{'type': 'structured', 'value': {'a': [1]}}"]

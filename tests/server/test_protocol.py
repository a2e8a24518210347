import contextlib
import json
import os
import re
import signal
import socket
from pathlib import Path

import pytest

from testbed.scratch import eventually
from testbed.scripted import Reply, run
from whorl.agent.commands import declared_by
from whorl.client.address import Address
from whorl.core.home import Home
from whorl.server.daemon.methods import Methods


@contextlib.contextmanager
def connected(whorl, greet=True):
    address = Address(Home(whorl.home))
    with socket.socket(fileno=address.connect().detach()) as connection, connection.makefile("rb") as answers:
        connection.settimeout(60)

        def ask(method, **params):
            connection.sendall(json.dumps({"id": 1, "method": method, "params": params}).encode() + b"\n")

        if greet:
            ask("hello", token=address.token(), protocol=1)
            assert json.loads(answers.readline())["result"]["protocol"] == 1
        yield connection, ask, map(json.loads, answers)


@pytest.mark.parametrize(
    "frame", [b"{nope\n", b"[]\n", b'{"id":1}\n', b"\xff\xfe\n", b"[" * 99_999 + b"\n", "huge"], ids=range(6)
)
@pytest.mark.warm
def test_a_bad_frame_gets_an_error_and_costs_only_its_connection(whorl, frame):
    whorl("list")
    with connected(whorl) as (_, ask, others), connected(whorl) as (connection, _, answers):
        with contextlib.suppress(ConnectionError):
            connection.sendall(b"x" * (65 << 20) if frame == "huge" else frame)
        assert next(answers)["error"]["kind"] == "protocol"
        with contextlib.suppress(ConnectionError):
            assert list(answers) == []
        ask("lst")
        assert "Did you mean list?" in next(others)["error"]["message"]
        ask("status")
        assert next(others)["result"]["pid"] == whorl.daemon()


@pytest.mark.warm
def test_nothing_is_served_without_the_token_and_the_version(whorl):
    whorl("list")
    token = (whorl.home / "daemon" / "token").read_text()
    for method, params, problem in [
        ("list", {}, "must be hello"),
        ("hello", {"token": "guess", "protocol": 1}, "token is wrong"),
        ("hello", {"token": token, "protocol": 99}, "speaks protocol 1"),
    ]:
        with connected(whorl, greet=False) as (_, ask, answers):
            ask(method, **params)
            assert [problem in each["error"]["message"] for each in answers] == [True]


def test_watchers_get_every_entry_once_through_a_crash_and_from_a_cursor(whorl, model, gate):
    model.script(run("1"), run("!cat gate"), run("2"), "done")
    session = whorl.detach("go")
    watchers = [whorl.start("attach", session, "--json") for _ in range(2)]
    heads = [[watcher.stdout.readline() for _ in range(3)] for watcher in watchers]
    eventually(lambda: len(whorl.entries("cell_started")) == 2)
    os.kill(whorl.daemon(), signal.SIGKILL)
    for head, watcher in zip(heads, watchers, strict=True):
        seen = list(map(json.loads, [*head, *watcher.stdout]))
        assert seen == whorl.entries()[1 : len(seen) + 1] and "done" in str(seen[-2:])
    late = whorl("attach", session, "--json", "--after", "7").stdout.splitlines()
    assert list(map(json.loads, late)) == whorl.entries()[8:]


@pytest.mark.warm
def test_a_watcher_that_does_not_read_holds_nobody_up_and_misses_nothing(whorl, model, gate):
    whorl.models({"id": "m", "contextWindow": 10**8})
    bulky = [run(f"{n}", text=os.urandom(300_000).hex()) for n in range(8)]
    model.script(run("!cat gate"), *bulky, Reply("done"))
    session = whorl.detach("go")
    with connected(whorl) as (_, ask, messages):
        ask("watch", log=str(whorl.logs()[0]), after=0)
        gate()
        assert whorl("attach", session).stdout.endswith("done\n")
        ask("wait", session=session)
        seen = []
        while "status" not in ((message := next(messages)).get("result") or {}):
            seen += [message["entry"]] if "entry" in message else []
    assert seen == whorl.entries()[1:]
    for cursor in (seen[len(seen) // 2]["id"], seen[-2]["id"]):
        late = whorl("attach", session, "--json", "--after", str(cursor)).stdout.splitlines()
        assert list(map(json.loads, late)) == seen[cursor:]


@pytest.mark.warm
def test_a_session_that_unloads_under_a_client_loads_again_for_its_message(whorl, model):
    model.otherwise = lambda asked: asked.last
    session = whorl.detach("go")
    with connected(whorl) as (_, ask, answers):
        ask("join", opening={"cwd": "/", "env": whorl.env, "resume": session})
        assert next(answers)["result"]["joined"] and whorl("stop", session).returncode == 0
        ask("send", session=session, text="again")
        assert next(answers) == {"id": 1, "result": None}
        ask("wait", session=session)
        assert next(answers)["result"]["text"].endswith("again")


def test_every_method_is_documented():
    page = (Path(__file__).parents[2] / "docs/reference/daemon-protocol.md").read_text()
    rows = dict(
        re.findall(
            r"^\| `(\w+)` \| (.*?) \|", page.partition("## Methods")[2].partition("##")[0], re.MULTILINE
        )
    )
    documented = {name: re.findall(r"`(\w+)\??`", parameters) for name, parameters in rows.items()}
    assert documented == {each.name: [p.name for p in each.parameters] for each in declared_by(Methods)}

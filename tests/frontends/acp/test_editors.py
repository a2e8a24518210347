import asyncio
import contextlib
import json
import subprocess
import sys
from pathlib import Path

import acp
import psutil
import pytest
from acp import schema

import testbed
from testbed.scratch import COMMAND, alive, eventually
from testbed.scripted import Raw, error, run, sse

pytestmark = pytest.mark.warm

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
SECRET = "s3cret-0123456789-abcdefghij"


class Editor:
    """The official client, and all that it has been told."""

    def __init__(self, whorl):
        self.cwd, self.updates, self._changed = str(whorl.project), [], asyncio.Event()

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)
        self._changed.set()

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked = (tool_call.title, [option.name for option in options])
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(option_id=options[1].option_id))

    async def new(self, *servers):
        self.session = (await self.agent.new_session(cwd=self.cwd, mcp_servers=list(servers))).session_id

    async def say(self, *blocks):
        prompt = [schema.TextContentBlock(text=each) if isinstance(each, str) else each for each in blocks]
        return await self.agent.prompt(session_id=self.session, prompt=prompt)

    async def sees(self, text):
        while not any(text in each.model_dump_json() for each in self.updates):
            self._changed.clear()
            await self._changed.wait()

    def of(self, kind):
        return [each for each in self.updates if each.session_update == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(getattr(each.content, "text", "<image>") for each in self.of(kind))


@contextlib.asynccontextmanager
async def editing(whorl, *flags):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(
        COMMAND, "--mode", "acp", *flags, env=whorl.env, cwd="/", **pipes
    )
    editor = Editor(whorl)
    editor.agent = acp.connect_to_agent(editor, process.stdin, process.stdout)
    try:
        assert (await editor.agent.initialize(protocol_version=1)).agent_capabilities.load_session
        yield editor
    finally:
        process.stdin.close()
        ending = await process.stderr.read(), await process.wait()
        await editor.agent.close()
    assert ending == (b"", 0)


def unruly():
    script = str(Path(testbed.__file__).with_name("unruly.py"))
    env = [schema.EnvVariable(name="TOKEN", value=SECRET)]
    return schema.McpServerStdio(
        name="theirs", command=sys.executable, args=["-I", script, SECRET, "${A}"], env=env
    )


def thinking(thought, text):
    deltas = [{"reasoning_content": thought}, *({"content": word} for word in text)]
    events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    return Raw(map(sse, [*events, {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}]))


async def test_the_official_client_completes_a_task_and_later_finds_and_continues_it(whorl, model):
    whorl.models(
        {"id": "m", "input": ["text", "image"], "contextWindow": 50_000, "cost": {"input": 1, "output": 2}}
    )
    (app := whorl.project / "my app.py").write_text("a = 1\nb = 2\n")
    model.script(
        run("edit('my app.py', 'b = 2', 'b = 3'); print('```')", "1 / 0", text="Editing."),
        run("print(await mcp.call_tool('theirs', 'words'))"),
        thinking("Nearly there.", ["It ", "is ", "done."]),
        "Still here.",
    )
    async with editing(whorl) as editor:
        await editor.new(unruly())
        unsaved = schema.TextResourceContents(uri=f"file://{whorl.project}/notes.md#L2", text="Make b three.")
        answer = await editor.say(
            "Change",
            schema.ResourceContentBlock(name="my app.py", uri=app.as_uri()),
            " as in ",
            schema.EmbeddedResourceContentBlock(resource=unsaved),
            schema.ImageContentBlock(data=PIXEL, mime_type="image/png"),
        )
        (listed,) = (await editor.agent.list_sessions(cwd=editor.cwd)).sessions
        assert not (await editor.agent.list_sessions(cwd=str(whorl.root))).sessions
    asked = model.requests[0]
    assert asked.last.endswith("Change my app.py as in notes.md#L2") and PIXEL.encode() in asked.raw
    assert "b = 2" in asked.last and "Make b three." in asked.last and b"MCP servers: theirs" in asked.raw
    assert (answer.stop_reason, app.read_text()) == ("end_turn", "a = 1\nb = 3\n")
    assert (
        editor.text() == "Editing.It is done."
        and editor.of("agent_message_chunk")[-1].content.text == "done."
    )
    assert editor.text("agent_thought_chunk") == "Nearly there." and not editor.of("user_message_chunk")
    (diff,) = next(each for each in editor.of("tool_call") if each.kind == "edit").content
    assert (diff.path, diff.old_text, diff.new_text) == (str(app), "a = 1\nb = 2\n", "a = 1\nb = 3\n")
    ended = [each for each in editor.of("tool_call_update") if each.status in ("completed", "failed")]
    assert [each.status for each in ended] == ["completed", "failed", "completed"]
    edited = "Edited my app.py at line 2."
    assert ended[0].content[1].content.text == f"````\n{edited}\n```\n````"
    assert "[redacted key] ${A}" in ended[2].content[1].content.text
    usage = editor.of("usage_update")[-1]
    assert (
        usage.size == 50_000 and usage.used > 0 and usage.cost.amount > 0 and answer.usage.output_tokens >= 20
    )
    assert listed.session_id == editor.session and not list((whorl.home / "incoming").iterdir())
    assert not [p for p in whorl.home.rglob("*") if p.is_file() and SECRET.encode() in p.read_bytes()]

    async with editing(whorl) as later:
        later.session = listed.session_id
        await later.agent.load_session(cwd=later.cwd, session_id=later.session, mcp_servers=[])
        assert later.text() == editor.text() and later.of("tool_call") == editor.of("tool_call")
        assert later.text("user_message_chunk").endswith("<image>Change my app.py as in notes.md#L2")
        await later.say("And now?")
        assert later.text().endswith("Still here.") and "It is done." in model.requests[-1].texts("assistant")


async def test_cancelling_commands_failures_and_limits_each_end_a_turn_and_the_session_goes_on(whorl, model):
    (whorl.project / ".mcp.json").write_text('{"mcpServers": {"x": {"command": "true"}}}')
    model.script(
        run("import time; print('wai' + 'ting'); time.sleep(600)"), error(404, "No such luck."), "Fine."
    )
    async with editing(whorl, "--no-session") as editor:
        await editor.new()
        await editor.sees("available_commands")
        assert "whorl trust" in editor.text()
        assert "compact" in [
            each.name for each in editor.of("available_commands_update")[0].available_commands
        ]
        turn = asyncio.create_task(editor.say("Wait."))
        await editor.sees("waiting")
        await editor.agent.cancel(session_id=editor.session)
        assert (await turn).stop_reason == "cancelled" and editor.of("tool_call_update")[
            -1
        ].status == "failed"
        await editor.say("/session")
        assert f"id: {editor.session}" in editor.text()
        audio, broken = schema.AudioContentBlock, schema.ImageContentBlock
        for block, expected in (
            ("/sesion", "Did you mean /session"),
            (" ", "empty"),
            (audio(data="", mime_type="audio/wav"), "no audio"),
            (broken(data="x", mime_type="image/png"), "base64"),
            ("Fail.", "No such luck"),
        ):
            with pytest.raises(acp.RequestError, match=expected):
                await editor.say(block)
        assert (await editor.say("Go on.")).stop_reason == "end_turn" and editor.text().endswith("Fine.")
        await editor.agent.close_session(session_id=editor.session)
        with pytest.raises(acp.RequestError, match="not open"):
            await editor.say("Hello?")
        for request, expected in (
            (editor.agent.new_session(cwd="relative", mcp_servers=[]), "absolute"),
            (editor.agent.load_session(cwd=editor.cwd, session_id="nosuch", mcp_servers=[]), "nosuch"),
        ):
            with pytest.raises(acp.RequestError, match=expected):
                await request
        whorl.models({"id": "m", "cost": {"input": 1000, "output": 1000}})
        whorl.settings(maxCost=0.01)
        model.otherwise = run("1")
        await editor.new()
        assert (await editor.say("Spend.")).stop_reason == "max_turn_requests" and "$0.01" in editor.text()


@pytest.mark.slow
@pytest.mark.cold
async def test_a_turn_and_the_editors_servers_outlast_a_crash_of_the_daemon(whorl, model):
    def crash(asked):
        psutil.Process(whorl.daemon()).kill()
        return "Lost."

    call = run("print(await mcp.call_tool('theirs', 'pids'))")
    model.script(call, crash, call, "Done.", "Back.")
    async with editing(whorl) as editor:
        await editor.new(unruly())
        assert (await editor.say("Go.")).stop_reason == "end_turn" and editor.text() == "Done."
        pids = {int(pid) for each in model.requests[-1].results for pid in each.split()[-2:]}
        await asyncio.to_thread(whorl, "shutdown", "--force")
        assert (await editor.say("Again.")).stop_reason == "end_turn" and editor.text().endswith("Back.")
    assert len(pids) == 4 and eventually(lambda: not any(map(alive, pids)))


def test_each_bad_line_gets_an_error_and_the_stream_goes_on(whorl):
    def request(number, method, **params):
        return json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}).encode()

    lines = [
        b"{oops",
        b"\xff\xfe\xfd",
        b"[1]",
        b"",
        b"[" * 100_000,
        b'{"id": 1}',
        request(2, "session/dance"),
    ]
    lines += [
        request(3, "session/new"),
        request(4, "session/list") + b"\r",
        request(5, "initialize", protocolVersion=1),
    ]
    (script := whorl.root / "script").write_bytes(b"\n".join(lines))
    with script.open() as file:
        finished = whorl("--mode", "acp", stdin=file)
    answers = [
        (each["id"], each.get("error", {}).get("code"))
        for each in map(json.loads, finished.stdout.splitlines())
    ]
    assert answers[:5] == [(None, -32700), (None, -32700), (None, -32600), (None, -32700), (1, -32600)]
    assert sorted(answers[5:]) == [(2, -32601), (3, -32602), (4, None), (5, None)]
    assert (finished.returncode, finished.stderr) == (0, "")
    assert whorl("--mode", "acp", "a message").returncode == 2


def test_a_closed_stdout_ends_the_run_and_its_work_quietly(whorl, model):
    def send(method, **params):
        print(
            json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": params}),
            file=agent.stdin,
            flush=True,
        )

    model.script(run("import time\nwhile True: print('tick'); time.sleep(0.05)"))
    agent = whorl.start("--mode", "acp", stdin=subprocess.PIPE)
    send("session/new", cwd=str(whorl.project), mcpServers=[])
    session = json.loads(agent.stdout.readline())["result"]["sessionId"]
    send("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "go"}])
    next(line for line in agent.stdout if "in_progress" in line)
    agent.stdout.close()
    assert (agent.wait(), agent.stderr.read()) == (0, "")
    assert [row["state"] for row in whorl.json("list")] == ["inactive"]


def chosen(options):
    return {option.category: option.current_value for option in options}


async def test_an_editor_chooses_the_model_and_its_thinking_level(whorl, model):
    whorl.models({"id": "m"}, {"id": "deep", "reasoning": True})
    model.script("One.")
    async with editing(whorl) as editor:

        async def choose(option, value):
            answer = await editor.agent.set_config_option(
                config_id=option, session_id=editor.session, value=value
            )
            return chosen(answer.config_options)

        opened = await editor.agent.new_session(cwd=editor.cwd, mcp_servers=[])
        editor.session = opened.session_id
        assert chosen(opened.config_options) == {"model": "mine/m"}
        offered = {each.value for each in opened.config_options[0].options}
        assert {"mine/m", "mine/deep"} <= offered and not any("anthropic" in name for name in offered)
        assert await choose("model", "mine/deep") == {"model": "mine/deep", "thought_level": "default"}
        assert await choose("thought_level", "high") == {"model": "mine/deep", "thought_level": "high"}
        for option, value, code in (
            ("thought_level", "loud", -32602),
            ("colour", "red", -32602),
            ("model", True, -32602),
            ("model", "anthropic/claude-opus-4-5", -32000),
        ):
            with pytest.raises(acp.RequestError) as refusal:
                await choose(option, value)
            assert refusal.value.code == code
        await editor.say("Go.")
        sent = json.loads(model.requests[-1].raw)
        assert (sent["model"], sent["reasoning_effort"]) == ("deep", "high")
        assert not editor.of("config_option_update")
        await editor.say("/effort low")
        await editor.sees("config_option_update")
        assert chosen(editor.of("config_option_update")[0].config_options)["thought_level"] == "low"
        loaded = await editor.agent.load_session(cwd=editor.cwd, session_id=editor.session, mcp_servers=[])
        assert chosen(loaded.config_options) == {"model": "mine/deep", "thought_level": "low"}


@pytest.mark.slow
async def test_a_missing_or_refused_key_asks_for_a_sign_in_which_the_terminal_method_gives(whorl, model):
    whorl.models({"id": "m"}, apiKey="$UNSET_KEY")
    flags = ("--model", "mine/m")
    model.script(error(401, "No such key."), "Hello.")
    async with editing(whorl, *flags) as editor:
        assert not (await editor.agent.initialize(protocol_version=1)).auth_methods
        abilities = schema.ClientCapabilities(auth=schema.AuthCapabilities(terminal=True))
        (method,) = (
            await editor.agent.initialize(protocol_version=1, client_capabilities=abilities)
        ).auth_methods
        assert method.type == "terminal"

        async def log_in(key):
            assert whorl("--mode", "acp", *flags, *method.args, piped=key.encode()).returncode == 0
            await editor.agent.authenticate(method_id=method.id)

        with pytest.raises(acp.RequestError) as missing:
            await editor.new()
        await log_in(f"old-{SECRET}")
        await editor.new()
        with pytest.raises(acp.RequestError) as refused:
            await editor.say("Hi.")
        assert missing.value.code == refused.value.code == acp.RequestError.auth_required().code
        await log_in(SECRET)
        assert (await editor.say("Hi.")).stop_reason == "end_turn"
    assert model.requests[-1].headers["Authorization"] == f"Bearer {SECRET}"


async def test_options_are_buttons_and_free_text_is_the_next_message(whorl, model):
    model.script(run("print(await ask('Which?', ['a', 'b']), await ask('Your name?'))"), "done")
    async with editing(whorl) as editor:
        await editor.new()
        assert (await editor.say("go")).stop_reason == "end_turn"
        assert editor.asked == ("Question: Which?", ["a", "b", "Type an answer"])
        assert "Your name?" in editor.text() and len(model.requests) == 1
        await editor.say("Ada")
        assert model.requests[1].results == ["b Ada"] and editor.text().endswith("done")


async def test_a_plan_is_offered_with_buttons_and_can_be_approved_after_a_rejection(whorl, model):
    model.script("The plan.", run("write('made.txt', 'x')"), "done")
    async with editing(whorl) as editor:
        await editor.new()
        await editor.say("/plan add a file")
        assert editor.asked == ("Plan: Carry out this plan?", ["Approve, and start the work", "Reject"])
        assert "The plan." in editor.text() and len(model.requests) == 1
        await editor.say("/approve")
        assert (whorl.project / "made.txt").exists()

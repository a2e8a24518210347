import json
import sys
from pathlib import Path

import pytest

import testbed
from testbed.hooks import deciding, on, printing
from testbed.scratch import alive, eventually, written
from testbed.scripted import run

pytestmark = pytest.mark.warm

NO_RM = """jq -r .tool_input.command | grep -q 'rm -rf' && { echo 'Use trash.' >&2; exit 2; }; exit 0"""
NO_ENV = """jq -r '.tool_input | .file_path // .path' | grep -q '/.env$' && { echo Private. >&2; exit 2; }; exit 0"""
PATCH = "%%patch\n*** Begin Patch\n{}\n*** End Patch"


def test_guards_refuse_each_way_to_run_read_or_change(whorl):
    (whorl.project / "data").mkdir()
    (whorl.project / ".env").write_text("mode=dev\n")
    (whorl.project / "link").symlink_to(".env")
    whorl.settings(hooks={"PreToolUse": [on(NO_RM, "bash"), on(NO_ENV, "Read|Grep|Edit|Write")]})
    commands = ["await bash('rm -rf data')", "how = '-rf'\n!rm {how} data", "%%bash\ntrue\nrm -rf data"]
    files = [
        "read('link')",
        "grep('mode', '.env')",
        "edit('.env', 'dev', 'prod')",
        "%%writefile .env\nx",
        PATCH.format("*** Add File: new.txt\n+x\n*** Delete File: .env"),
    ]
    *refused, allowed = whorl.cells(*commands, *files, "!echo fine")
    assert ["Use trash." in result for result in refused] == [True] * 3 + [False] * 5
    assert all("Private." in result and "mode=dev" not in result for result in refused[3:])
    assert allowed == "fine"
    assert sorted(path.name for path in whorl.project.iterdir()) == [".env", "data", "link"]
    assert (whorl.project / ".env").read_text() == "mode=dev\n"


def test_a_formatter_follows_an_edit_and_is_undone_with_it(whorl, model):
    (path := whorl.project / "a b.json").write_text('{"port": 80}\n')
    formatter = """f=$(jq -r .tool_input.file_path); text=$(jq . "$f"); echo "$text" > "$f" """
    whorl.settings(
        hooks={"PostToolUse": [on(formatter, "Edit|Write"), on("echo Add a test. >&2; exit 2", "Edit")]}
    )
    (result,) = whorl.cells(
        "edit('a b.json', '80', '81'); print(len(Path('a b.json').read_text().splitlines()))"
    )
    assert "\n3\n" in result and "A hook then changed a b.json" in result
    assert "Add a test." in model.requests[-1].last
    assert path.read_text() == '{\n  "port": 81\n}\n'
    assert whorl("-p", "-c", "/undo").returncode == 0 and path.read_text() == '{"port": 80}\n'


@pytest.mark.slow
def test_hooks_get_claude_codes_json(whorl, recorder):
    shop = [sys.executable, "-I", str(Path(testbed.__file__).with_name("tools.py"))]
    assert whorl("mcp", "add", "shop", "--", *shop).returncode == 0
    three = on(deciding("allow", updatedInput={"item": "tea", "count": 3}), "mcp__shop__.*")
    after = [on(recorder.command, "*")]
    whorl.settings(hooks={"PreToolUse": [*after, three], "PostToolUse": after, "PostToolUseFailure": after})
    whorl.cells(
        "write('a.txt', 'one\\ntwo\\n'); edit('a.txt', 'ne', 'ff'); read('a.txt'); grep('tw')",
        PATCH.format("*** Update File: a.txt\n@@\n-two\n+2"),
        """name = "it's"\n!echo {name} "$name"\n!exit 3""",
        "await mcp.call_tool('shop', 'price', {'item': 'tea'})",
    )
    path = str(whorl.project / "a.txt")
    before = recorder.seen("PreToolUse")
    assert [(row["tool_name"], row["tool_input"]) for row in before] == [
        ("Write", {"file_path": path, "content": "one\ntwo\n"}),
        ("Edit", {"file_path": path, "old_string": "ne", "new_string": "ff", "replace_all": False}),
        ("Read", {"file_path": path, "offset": 1}),
        ("Grep", {"path": str(whorl.project), "pattern": "tw", "output_mode": "content"}),
        ("Edit", {"file_path": path, "old_string": "two\n", "new_string": "2\n", "replace_all": False}),
        ("Bash", {"command": """echo 'it'"'"'s' "it's\""""}),
        ("Bash", {"command": "exit 3"}),
        ("mcp__shop__price", {"item": "tea"}),
    ]
    log = whorl.logs()[-1]
    assert {(row["session_id"], row["cwd"]) for row in before} == {(log.stem, str(whorl.project))}
    later = {row["tool_use_id"]: row for row in recorder.seen() if row not in before}
    *_, echoed, failed, priced = (later[row["tool_use_id"]] for row in before)
    assert echoed["tool_response"]["stdout"] == "it's it's\n"
    assert (failed["hook_event_name"], failed["error"]) == ("PostToolUseFailure", "Exit code 3\n")
    assert priced["tool_input"]["count"] == 3 and priced["tool_response"]["total"]


def test_json_answers_and_conditions(whorl, model):
    whorl.settings(
        hooks={
            "PreToolUse": [
                on(deciding("deny", "No forcing."), "Bash", **{"if": "Bash(git push *--force*)"}),
                on(deciding("deny", "Not locks."), **{"if": "Edit(**/*.lock)"}),
                on(deciding("allow", updatedInput={"command": "echo new"}), **{"if": "Bash(echo old:*)"}),
                on(deciding("allow", updatedInput={"content": "other"}), **{"if": "Write(b.txt)"}),
                on(deciding("ask", "Deploying."), **{"if": "Bash(deploy)"}),
                on(printing(**{"continue": False, "stopReason": "Enough."}), **{"if": "Bash(halt)"}),
            ]
        }
    )
    cells = [
        "!true && A=1 git push x --force",
        "write('uv.lock', '')",
        "!echo old",
        "write('b.txt', 'b')",
        "!deploy",
        "!echo git push",
    ]
    model.script(run(*cells), run("await bash('halt')", "write('late.txt', '')"))
    finished = whorl("-p", "go")
    forced, lock, changed, other, asked, plain = model.requests[-1].results
    assert "No forcing." in forced and "Not locks." in lock and '{"content": "other"}' in other
    assert "Deploying." in asked and "consent" in asked
    assert (changed, plain) == ("new", "git push")
    assert "Stopped by a hook: Enough." in finished.stderr and whorl.entries("halt")[0]["cause"] == "hook"
    assert not list(whorl.project.iterdir())


@pytest.mark.slow
def test_hooks_see_web_requests(whorl, model, recorder):
    refusal = on(deciding("deny", "Not there."), "WebFetch|WebSearch", **{"if": "WebFetch(domain:localhost)"})
    whorl.settings(
        webFetchUrl=f"{model.url}/{{url}}",
        hooks={
            "PreToolUse": [refusal, on(deciding("deny", "No search."), "WebSearch")],
            "PostToolUse": [on(recorder.command)],
        },
    )
    refused, searched, _ = whorl.cells(
        "await webfetch('http://localhost/a')",
        "await websearch('tea')",
        "await webfetch('http://127.0.0.1/b')",
    )
    assert "Not there." in refused and "No search." in searched
    assert [row["tool_input"] for row in recorder.seen()] == [{"url": "http://127.0.0.1/b"}]


def test_a_broken_or_slow_hook_blocks_nothing_and_its_output_is_masked_and_bounded(whorl, model):
    secret = "s3cret-0123456789-abcdefghij"
    (whorl.project / ".env").write_text(f"API_TOKEN={secret}\n")
    pid = whorl.root / "tmp" / "pid"
    whorl.settings(
        hooks={
            "PreToolUse": [
                on("cat .env >&2; exit 1", "Read"),
                on(f"sleep 600 & echo $! > {pid}; wait", "Write", timeout=3),
            ],
            "PostToolUse": [on("cat .env >&2; seq 500000 >&2; exit 2", "Write")],
        }
    )
    model.script(run("write('a', 'text'); read('a'); read('a')"), "done")
    finished = whorl("-p", "go")
    assert finished.stderr.count("failed with exit code 1. API_TOKEN=") == 1
    assert "was stopped after 3 s" in finished.stderr and "1\ttext" in model.requests[-1].results[0]
    eventually(lambda: not (pid.exists() and alive(int(pid.read_text()))))
    told = model.requests[-1].last
    assert "API_TOKEN=" in told and len(told) < 11_000
    assert secret not in finished.stderr + whorl.logs()[-1].read_text() + json.dumps(model.requests[-1].body)


@pytest.mark.slow
@pytest.mark.parametrize("event", ["PreToolUse", "PostToolUse"])
def test_stopping_the_session_ends_a_hook_and_spares_the_kernel(whorl, model, event):
    pid = whorl.root / "tmp" / "pid"
    whorl.settings(hooks={event: [on(f"echo $$ > {pid}; sleep 600", "Bash")]})
    model.script(run("await bash('true')"))
    session = whorl.detach("go")
    hook = int(written(pid))
    assert whorl("stop", session).returncode == 0
    eventually(lambda: not alive(hook))
    (result,) = whorl.entries("cell_result")
    assert result["status"] == "interrupted" and "Variables are kept" in str(result)


@pytest.mark.slow
def test_the_user_is_asked_and_notified(whorl, model, recorder):
    whorl.settings(
        hooks={
            "PreToolUse": [on(deciding("ask", "Really?"))],
            "Notification": [on(recorder.command, "permission_prompt")],
        }
    )
    model.script(run("!echo ran"), "done")
    session = whorl.detach("go")
    (notice,) = eventually(recorder.seen)
    assert "Really?" in notice["message"]
    assert whorl("send", session, "yes").returncode == 0
    assert model.wait_for(2).results == ["ran"]

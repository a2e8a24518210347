import json
import threading

import pytest
from PIL import Image
from textual import events

from testbed.scripted import Raw, Reply, error, run, sse
from testbed.troupe import Troupe
from whorl.core.log.entries import CellResult, CellStarted, Header, Input, ModelChosen
from whorl.core.log.entries import Reply as Replied
from whorl.core.log.store import Log
from whorl.core.messages import AssistantMessage, Text, ToolCall

pytestmark = pytest.mark.warm


def delta(**fields):
    return sse({"choices": [{"index": 0, "delta": fields}]})


async def test_export_says_where_the_page_is(sit, whorl, model):
    model.script("The sum is 12.")
    async with sit() as user:
        await user.enter("add", "The sum is 12.")
        await user.enter("/export shown.html", "Exported to")
    assert "The sum is 12." in (whorl.project / "shown.html").read_text()


async def test_a_reply_streams_as_markdown_with_its_reasoning_folded_and_text_stays_text(sit, model):
    rest = threading.Event()

    def chunks(asked):
        yield delta(reasoning_content="Let me ponder.") + delta(content="**Half** way")
        rest.wait(30)
        yield from Reply(" there. [bold]x[/] <script> \x1b[2J 漢字").stream(asked).chunks

    model.script(lambda asked: Raw(chunks(asked)))
    async with sit() as user:
        assert "ponder" not in await user.enter(
            "go [red]", "❯ go [red]", "  Half way", "Reasoning, 3 words", "Thinking"
        )
        rest.set()
        screen = await user.sees(
            "there. [bold]x[/] <script> \\x1b[2J 漢字", "mine/m", "% of", "workspace", without="Thinking"
        )
        assert screen.count("Half way") == 1
        user.press("ctrl+o")
        await user.sees("Let me ponder.")
        await user.enter("/copy", "Copied")
        assert user.app.clipboard.startswith("**Half** way there.")


async def test_a_cell_shows_live_output_its_duration_a_fold_and_its_edits_and_can_be_copied(
    sit, whorl, model
):
    (whorl.project / "a.txt").write_text("old\n")
    wait = "import os, time\nfor n in range(30): print('row', n)\nwhile not os.path.exists('go'): time.sleep(0.01)"
    model.script(run(wait + "\n!sed -i s/old/new/ a.txt"), "done")
    async with sit() as user:
        await user.enter("go", "python  running", "row 29", "25 more lines", "Running a cell")
        (whorl.project / "go").touch()
        await user.sees(" s ", "a.txt  +1 -1", "-old", "+new", "done", without="Esc interrupts")
        await user.until(lambda: "done" in user.screen.split("\n")[18])  # the spinner's row is given back
        rows = user.screen.split("\n")
        y = next(at for at, row in enumerate(rows) if "row 27" in row)
        await user.pilot.mouse_down(offset=(2, y))
        await user.pilot.mouse_up(offset=(7, y + 1))
        assert user.app.clipboard == "row 27\nrow 28"
        await user.pilot.click(offset=(4, y))
        await user.sees("row 3", "more below", without="more lines")


async def test_retries_gates_children_refinements_and_compactions_each_have_their_mark(sit, whorl, model):
    whorl.settings(autonomousGates=["test -f made || { echo Missing; false; }"])
    troupe = Troupe(
        model,
        root=["> rlm('kid', name='kid');", "waiting", "done?", "> !touch made", "done"],
        kid=["Kid's word"],
    )
    lesson = json.dumps({"edits": [{"action": "create", "kind": "memory", "title": "T", "content": "C"}]})
    model.script(error(503, "Busy", {"Retry-After": "0"}))
    async with sit({"flags": {"autonomous": True}}) as user:
        await user.pilot.resize_terminal(100, 70)
        screen = await user.enter(
            "root",
            "↻",
            "◆ kid answers",
            "Kid's word",
            "✗ The gate",
            "Missing",
            "✓ The gate",
            "◎ Finished",
            "auto",
        )
        assert screen.count("failed with exit code 1") == screen.count("Finished") == 1 and troupe.requests(
            "kid"
        )
        model.script(lesson, "Notes.")
        await user.enter("/refine", "✦ Refined the harness")
        assert (await user.enter("/compact", "≡ Compacted", "tokens.")).count("Refined the harness") == 1


async def test_a_fault_and_a_commands_logged_output_each_show_once(sit, model):
    model.script(error(400, "No such luck"))
    async with sit() as user:
        assert (await user.enter("/goal win", "! mine/m", "No such luck")).count("No such luck") == 1
        await user.enter("/goal pause", "◎ The goal is paused.")
        assert (await user.enter("/goal status", "paused; ")).count("The goal is paused.") == 1


async def test_the_queue_shows_can_be_edited_and_returns_to_the_editor_on_an_interrupt(sit, whorl, model):
    model.script(run("!sleep 99"), "heard")
    async with sit() as user:
        await user.enter("go", "Running a cell")
        user.type("hurry\rlater")
        user.press("alt+enter")
        await user.sees("steer: hurry", "after: later")
        user.press("up")
        await user.sees("❯ later", without="after:")
        user.type(" on")
        user.press("alt+enter")
        await user.sees("after: later on")
        user.press("ctrl+c")
        await user.sees("Interrupted.", "❯ hurry", "  later on", without="steer:")
        await user.enter("", "heard")
    assert model.requests[-1].last == "hurry\n\nlater on" and len(model.requests) == 2


async def test_the_editor_takes_lines_pastes_history_files_images_and_bursts(sit, whorl, model):
    whorl.models({"id": "m", "input": ["text", "image"]})
    (whorl.project / "src").mkdir()
    (whorl.project / "src" / "my notes.txt").write_text("The contents.")
    Image.new("RGB", (4, 4)).save(whorl.project / "a shot.png")
    model.otherwise, paste = (
        lambda _: f"answer {len(model.requests)}",
        "\r\n".join(f"line {n}" for n in range(500)),
    )
    async with sit() as user:
        user.type("onx\x7fe\\\rtwo")
        user.press("ctrl+j")
        user.app.post_message(events.Paste(paste))
        await user.sees("[paste 1: 500 lines]")
        await user.enter("", "answer 1")
        assert model.requests[0].last == "one\ntwo\n" + paste.replace("\r", "")
        user.type("read @mynot")
        await user.sees("src/my notes.txt")
        user.press("tab")
        await user.enter("and a\\ shot.png, not me@example.com", "answer 2", "+ src/my notes.txt")
        assert "The contents." in model.requests[1].last and b"data:image/png" in model.requests[1].raw
        user.type("/usa")
        await user.sees("Show tokens")
        await user.enter("\r", "2 calls")
        await user.enter("/usgae x", "Did you mean /usage?", "❯ /usgae x")
    async with sit() as user:
        user.type("draft")
        user.press("up", "up")
        await user.sees("❯ /usage")
        user.press("down", "down")
        await user.sees("❯ draft")


async def test_shell_commands_side_questions_and_templates(sit, whorl, model):
    (prompts := whorl.project / ".whorl" / "prompts").mkdir(parents=True)
    (prompts / "review.md").write_bytes(
        b"\xef\xbb\xbf---\r\ndescription: Look it over\r\n---\r\nReview $1 for $2; it cost $10."
    )
    model.script("Aside.", "Reviewed.")
    async with sit() as user:
        await user.enter("!echo shared-$((1+1)); exit 3", "shared-2", "exit code 3")
        await user.enter("!!echo private-$((1+1))", "private-2", "hidden from the model")
        await user.enter("!sleep 99", "Waiting for sleep 99")
        user.press("escape")
        await user.sees("exit code -9")
        await user.enter("/btw what was that?", "Aside.")
        user.type("/rev")
        await user.sees("Look it over")
        await user.enter("iew 'a b.py' speed", "Reviewed.")
    aside, turn = model.requests
    assert (
        aside.purpose == "query"
        and b"shared-2" in aside.raw
        and turn.last == "Review a b.py for speed; it cost $10."
    )
    assert b"what was that" not in turn.raw and b"private" not in turn.raw + whorl.logs()[0].read_bytes()


async def test_session_commands_move_between_sessions_and_leaving_says_how_to_return(sit, whorl, model):
    model.script(run("kept = [1]\n!echo x > made"), "first", "second", "third", "fourth")
    async with sit(messages=["one", "two"]) as user:
        await user.sees("first", "second")
        await user.enter("/name my work", "─ my work ─")
        await user.enter("/vars", "kept")
        await user.enter("/diff session", "+x")
        await user.enter("/effort high", "mine/m:high")
        user.type("/undo\r")
        await user.sees("❯ /undo")
        user.press("pageup", "pageup")
        await user.sees("first", without="second")
        await user.enter("/clone", "a fork of", "first")
        user.type("/new\r")
        await user.sees("Whorl", without="first")
        await user.enter("/resume my work", "first", "─ my work ─")
        (whorl.project / "AGENTS.md").write_text("A new rule.")
        await user.enter("/reload", "Reloaded.")
        await user.enter("three", "third")
        await user.enter("/help", "/vars", "Alt+Enter")
        await user.enter("/goal status", "There is no goal.")
        user.type("/quit\r")
        await user.until(lambda: user.app.return_value)
    named = {each["name"]: each["id"] for each in whorl.json("list")}
    assert user.app.return_value.endswith(f"whorl attach {named['my work']}") and len(whorl.logs()) == 2
    assert b"A new rule." in model.requests[-1].raw


async def test_a_long_session_loads_one_page_and_scrolls_back_to_its_start(sit, whorl):
    log = Log.create(whorl.home / "sessions" / "abc.jsonl", Header(id="abc", cwd=str(whorl.project), time=1))
    log.append(ModelChosen("mine/m"), Input((Text("The beginning"),)))
    for n in range(70):
        call = AssistantMessage((ToolCall(f"c{n}", "ipython", json.dumps({"code": f"step({n})"})),))
        log.append(
            Replied(call, model="mine/m"), CellStarted(f"c{n}"), CellResult(f"c{n}", (Text(f"out {n}"),))
        )
    await log.close()
    async with sit({"resume": "abc"}, join=True) as user:
        await user.sees("out 69")
        assert len(user.app.view.session.model.blocks) < 30
        await user.until(lambda: user.press("pageup") or "The beginning" in user.screen)
        _message, *cells, _recap = user.app.view.session.model.blocks
        assert [(each.code, each.output) for each in cells] == [(f"step({n})", f"out {n}") for n in range(70)]

import json
import threading

import pytest
from textual import events

from testbed.scripted import Raw, Reply, run, sse
from whorl.frontends.tui import highlighting
from whorl.frontends.tui.blocks import Answer

pytestmark = pytest.mark.warm


async def test_a_chat_names_its_own_keys_and_a_burst_closes_only_the_chat(sit, whorl, model):
    model.script(run("!sleep 99"))
    whorl.detach("one")
    async with sit(is_choosing=True) as user:
        await user.sees("Running 1")
        user.press("space", "enter")
        await user.sees("Ctrl+C interrupts", "Esc closes")
        user.press("left", "left", "escape")
        await user.sees("Running 1", "Enter open")


async def test_a_session_that_cannot_be_read_leaves_the_user_in_the_one_they_were_in(sit, whorl, model):
    model.script("first", "second")
    async with sit(messages=["one"]) as user:
        await user.sees("first")
        (whorl.home / "sessions" / "bad.jsonl").write_text("junk\n")
        user.press("left")
        await user.sees("✗ bad")
        user.press("end", "enter")
        await user.sees("first", "not a Whorl session")
        await user.enter("two", "second", "workspace")


async def test_flags_apply_to_the_session_that_is_chosen_from_the_list(sit, whorl, model):
    model.script("first")
    whorl("-p", "one")
    async with sit({"flags": {"sandbox": "read-only"}}, is_choosing=True) as user:
        await user.sees("Inactive 1")
        await user.enter("", "first", "read-only")


async def test_what_was_set_before_the_first_message_outlasts_a_reload_and_an_unloading(sit, whorl, model):
    whorl.models({"id": "m"}, {"id": "other"})
    model.script("Hello.")
    async with sit() as user:
        await user.enter("/model mine/other\r/name mine\r/reload", "Reloaded.", "mine/other", "─ mine ─")
        whorl("stop", "mine")
        await user.enter("hi", "Hello.", "mine/other", "─ mine ─")
    assert json.loads(model.requests[0].raw)["model"] == "other" and len(whorl.logs()) == 1


async def test_a_long_paste_is_never_a_command_and_a_field_takes_escapes_and_bursts(sit, whorl, model):
    model.script("Read it.")
    async with sit() as user:
        user.app.post_message(events.Paste(paste := "!touch ran\n" + "line\n" * 20))
        await user.sees("[paste 1")
        await user.enter("", "Read it.")
        await user.enter("/tree", "Type to filter")
        user.app.post_message(events.Paste("a\x1b[2Jb"))
        await user.sees("a\\x1b[2Jb")
        user.type(" onx\x7fe")
        await user.sees("2Jb one")
    assert model.requests[0].last == paste.strip() and not (whorl.project / "ran").exists()


async def test_keys_from_before_the_start_complete_files_and_leaving_at_once_still_sends(sit, whorl, model):
    (whorl.project / "notes.txt").touch()
    async with sit(typed="\x07@not") as user:
        await user.sees("❯ @not", "notes.txt")
    model.script("Hello.")
    async with sit(messages=["hi"], typed="\0") as user:
        await user.until(lambda: user.app.return_value)
    assert "whorl attach" in user.app.return_value and whorl.entries("queued")


async def test_a_reader_keeps_their_place_when_a_reply_ends_and_when_the_window_narrows(sit, model):
    rest = threading.Event()

    def chunks(asked):
        text = "".join(f"Part {n}: {'word ' * 12}\n\n" for n in range(60))
        yield sse({"choices": [{"index": 0, "delta": {"content": text}}]})
        rest.wait(30)
        yield from Reply("The end.").stream(asked).chunks

    model.script(lambda asked: Raw(chunks(asked)))
    async with sit(messages=["go"]) as user:
        await user.sees("Part 59", "Thinking")
        user.press("pageup", "pageup")
        await user.sees("Part 39", "more below", without="Part 59")
        rest.set()
        assert "Part 39" in await user.sees("workspace", without="Thinking")
        await user.pilot.resize_terminal(40, 24)
        assert "Part 39" in await user.sees("more below", without="word " * 8)


async def test_dialogs_fit_a_small_window_and_all_that_is_to_be_trusted_can_be_read(sit, whorl):
    (whorl.project / ".whorl").mkdir()
    asked = {"autonomousGates": ["make check; " * 120, "the last gate"]}
    (whorl.project / ".whorl" / "settings.json").write_text(json.dumps(asked))
    async with sit() as user:
        await user.sees("Trust this project?", "more lines", "Go on without it", without="last gate")
        await user.until(lambda: user.press("pagedown") or "last gate" in user.screen)
        user.press("escape")
        await user.enter("", "workspace")
        await user.enter("/settings", "defaultModel", "Esc cancel", " in all")
        await user.pilot.resize_terminal(60, 12)
        user.press("pagedown")
        await user.sees("Esc cancel", without="defaultModel")


@pytest.mark.parametrize(
    "text",
    [
        "Some **words**.\n\n" * 3 + "".join(f"Part {n}\n\n" for n in range(600)),
        "```python\n" + "f(1)\n" * 1500,
    ],
    ids=["paragraphs", "fence"],
)
def test_more_of_a_long_reply_parses_only_its_end(text, monkeypatch):
    (answer := Answer(text)).lines(79)
    parsed, parse = [], highlighting.MarkdownIt.parse
    monkeypatch.setattr(
        highlighting.MarkdownIt, "parse", lambda *given: parsed.append(given[1]) or parse(*given)
    )
    answer.text += "more"
    answer.changed()
    streamed = [each.text.rstrip() for each in answer.lines(79)]
    assert 0 < len("".join(parsed)) < 2100
    (whole := Answer(answer.text)).entry = 1
    assert streamed == [each.text.rstrip() for each in whole.lines(79)]


def test_markdown_hides_no_text_and_decodes_no_escape():
    nested = "".join(f"{'  ' * n}- level{n}\n" for n in range(12))
    text = f"<http://a.example/%1b%5b2J>\n\n|a|b|\n|-|-|\n|{'x' * 100}END|y|\n\n{nested}"
    shown = "\n".join(each.text for each in Answer(text).lines(79))
    assert "\x1b" not in shown and "END" in shown and "level11" in shown


def test_an_answer_that_is_only_a_number_and_a_full_stop_is_shown():
    assert [strip.text.strip() for strip in Answer("30.").draw(40)] == ["30"]

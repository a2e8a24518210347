import json
import sys
from pathlib import Path

import pytest

import testbed
from testbed.scratch import eventually, written
from testbed.scripted import run
from testbed.troupe import Troupe

pytestmark = [pytest.mark.warm, pytest.mark.slow]

ORDER = "print(await mcp.call_tool('shop', 'order'))"


@pytest.fixture(autouse=True)
def servers(whorl):
    """`shop` is on the official SDK and the newest protocol. `old` sends a request in the middle of a call."""
    scripts = {"shop": "tools.py", "old": "unruly.py"}
    folder = Path(testbed.__file__).parent
    defined = {
        name: {"command": sys.executable, "args": ["-I", str(folder / file)]}
        for name, file in scripts.items()
    }
    (whorl.home / "mcp.json").write_text(json.dumps({"mcpServers": defined}))


def question(whorl, number):
    return eventually(lambda: whorl.entries("asked")[number - 1 :], 90)[0]


def answer(whorl, session, *texts):
    first = len(whorl.entries("answered")) + 1
    for number, text in enumerate(texts, first):
        question(whorl, number)
        assert whorl("send", session, text).returncode == 0


def eliciting(timeout=None, **params):
    return f"print(await mcp.call_tool('old', 'elicit', {params!r}, timeout={timeout}))"


def test_with_nobody_to_answer_a_server_is_declined(whorl):
    form = {"type": "object", "properties": {"sure": {"type": "boolean", "default": True}}}
    results = whorl.cells(ORDER, eliciting(message="Sure?", requestedSchema=form))
    assert results == ["decline", '{"action": "decline"}']


def test_the_user_fills_in_a_form_for_a_sub_agents_call_or_declines_or_talks_past_it(whorl, model):
    troupe = Troupe(
        model,
        root=["> await (await rlm('child')).result()", f"> {ORDER}", f"> {ORDER}"],
        child=[f"> {ORDER}"],
    )
    session = whorl.detach("root")
    answer(whorl, session, "yes", "many", "12", "2", "2", "no", "-", "decline", "Never mind that.")
    eventually(lambda: len(troupe.results()) == 3)
    assert question(whorl, 1)["text"] == "The MCP server shop asks: How do you take it?"
    assert "at most 9" in question(whorl, 4)["detail"]
    assert troupe.results("child") == ["accept count=2 size='large' milk=False note='none'"]
    assert troupe.results()[1:] == ["decline", "cancel"]
    eventually(lambda: any("Never mind that." in text for text in troupe.heard()))


def test_waiting_costs_neither_the_call_nor_the_cell_its_time_and_no_cell_can_answer(whorl, model):
    toppings = {
        "type": "array",
        "items": {"anyOf": [{"const": "h", "title": "Honey"}, {"const": "l", "title": "Lemon"}]},
    }
    form = {
        "type": "object",
        "properties": {"with": toppings, "why": {"type": "string"}},
        "required": ["with"],
    }
    # The cell's own thread tries to answer once the question is open, and then outlasts both timeouts.
    meddle = """import threading, time
from whorl.core.stubs import Request
from whorl.kernel.inside.link import link
def meddle():
    while not os.path.exists('asked'):
        time.sleep(0.01)
    try:
        link.call(Request('questions.answer', {'question': int(open('asked').read()), 'text': 'accept'})).result()
    except Exception as error:
        time.sleep(5)
        Path('refused').write_text(str(error))
threading.Thread(target=meddle).start()
await mcp.list_tools('old')"""
    model.script(
        run(meddle),
        run(eliciting(4, message="With what?", requestedSchema=form), timeout=4),
        run(eliciting(mode="url", message="Pay.", url="https://example.invalid/pay", elicitationId="e")),
        "done",
    )
    session = whorl.detach("go")
    (whorl.project / "number").write_text(str(question(whorl, 1)["id"]))
    (whorl.project / "number").rename(whorl.project / "asked")
    assert "no command questions.answer" in written(whorl.project / "refused") and not whorl.entries(
        "answered"
    )
    answer(whorl, session, "accept", "lemon, jam", "lemon, Honey", "-", "accept")
    filled, paid = model.wait_for(4).results[1:]
    assert json.loads(filled.splitlines()[0]) == {"action": "accept", "content": {"with": ["l", "h"]}}
    assert paid == '{"action": "accept"}' and "https://example.invalid/pay" in question(whorl, 5)["detail"]


def test_a_question_is_withdrawn_when_its_server_stops(whorl, model):
    model.script(
        run(eliciting(message="Sure?", requestedSchema={"type": "object", "properties": {}})), "done"
    )
    session = whorl.detach("go")
    question(whorl, 1)
    assert whorl("-p", "-r", session, "/mcp old").returncode == 0
    assert "it was stopped" in model.wait_for(2).last
    assert [each["by"] for each in whorl.entries("answered")] == ["withdrawn"]


def test_a_form_is_filled_in_in_the_terminal(whorl, model, terminal):
    model.script(run(ORDER), "All done.")
    terminal.start("--", "go")
    terminal.expect("┃ The MCP server shop asks: How do you take it?")
    for number, keys in enumerate((["1"], ["2", "Enter"], ["2"], ["2"], ["-", "Enter"]), 1):
        terminal.expect("┃ " + question(whorl, number)["text"][:60])
        terminal.press(*keys)
    terminal.expect("All done.", without="┃")
    assert model.requests[1].results == ["accept count=2 size='large' milk=False note='none'"]

"""A model that takes a freeform tool writes its cells without JSON escaping."""

import json

import pytest

from testbed import wires
from testbed.scripted import Raw
from testbed.wires import APIS, frames, render, spec_for, stream, wire
from testbed.wires.line import GO, Line
from testbed.wires.said import Said
from whorl.agent.tool import IPYTHON, Cell, parse
from whorl.core.messages import AssistantMessage, Image, Text, ToolCall, ToolResult
from whorl.models.request import Request

pytestmark = pytest.mark.xdist_group("sdks")

CHAT, RESPONSES, ANTHROPIC, GEMINI = APIS
CODE = 'print(r"\\b\\n", "naïve 🌀", \'{"code": 1}\')\n\t# a tab\n'


@pytest.fixture
async def line(model):
    line = Line(RESPONSES, model)
    line.spec = {"id": "gpt-6.1-sol"}
    yield line
    await line.transport.close()
    for asked in model.requests:
        wires.check(asked)


def calls(*texts, **fields):
    return Said(calls=texts, stop="tool", freeform=True, **fields)


def of_type(body, kind):
    return [item for item in body["input"] if item["type"] == kind]


@pytest.mark.parametrize(
    ("id", "compat", "kind"),
    [
        ("gpt-5", {}, "custom"),
        ("gpt-6.1-sol", {"supportsFreeformTools": False}, "function"),
        ("my-deployment", {"supportsFreeformTools": True}, "custom"),
        ("gpt-5-chat-latest", {}, "function"),
        ("gpt-4.1", {}, "function"),
        ("gpt-oss-120b", {}, "function"),
    ],
)
def test_which_models_get_it(id, compat, kind):
    wire(RESPONSES).check(
        body := render(spec_for(RESPONSES, id=id, compat=compat), Request((GO,), tool=IPYTHON))
    )
    assert [tool["type"] for tool in body["tools"]] == [kind]


async def test_code_streams_in_and_goes_back_as_it_was_written(line):
    message = (await line.ask(calls(CODE, reasoning="Hm."))).message
    [call] = message.calls
    assert parse(call) == Cell(CODE)
    assert len(line.streamed("arguments")) > 5 and "".join(line.streamed("arguments")) == call.arguments
    await line.ask(
        Said("done"), message, ToolResult(call.id, (Text("Look."), Image("image/png", "aGVsbG8=")))
    )
    [sent] = of_type(line.body, "custom_tool_call")
    [result] = of_type(line.body, "custom_tool_call_output")
    assert (sent["input"], sent["id"][:4]) == (CODE, "ctc_")
    assert [part["type"] for part in result["output"]] == ["input_text", "input_image"]


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("# timeout: 1800\n%%bash\nmake", Cell("%%bash\nmake", 1800)),
        ("#timeout=2.5s\r\nx", Cell("x", 2.5)),
        ("# timeout: see below\nx", Cell("# timeout: see below\nx")),
        ("x\n# timeout: 5\n", Cell("x\n# timeout: 5\n")),
        ("", Cell("")),
    ],
)
async def test_only_a_first_line_sets_the_timeout(line, text, cell):
    assert parse((await line.ask(calls(text))).message.calls[0]) == cell


@pytest.mark.parametrize("left_out", ["input.delta", "output_item"])
async def test_a_server_may_send_the_code_in_one_piece(line, left_out):
    events = [
        event for event in wire(RESPONSES).events(calls(CODE)) if not event.type.endswith("input.delta")
    ]
    events = [event for event in events if left_out not in event.type]
    assert parse((await line.ask(Raw(frames(RESPONSES, events)))).message.calls[0]) == Cell(CODE)


async def test_another_models_cells_are_shown_as_plain_code(line):
    written = (json.dumps({"code": CODE, "timeout": 90}), '{"command": "ls"}', '{"code": "cut')
    theirs = tuple(ToolCall(f"toolu_{at}", "ipython", text) for at, text in enumerate(written))
    await line.ask(Said("ok"), AssistantMessage(theirs, "other/m"))
    assert [item["input"] for item in of_type(line.body, "custom_tool_call")] == [f"# timeout: 90\n{CODE}"]
    assert len(of_type(line.body, "function_call")) == 2


@pytest.mark.parametrize("was_freeform", [False, True])
async def test_a_session_goes_on_when_the_same_models_tool_changes_form(line, was_freeform):
    line.spec["compat"] = {"supportsFreeformTools": was_freeform}
    text = "1" if was_freeform else '{"code": "1"}'
    message = (await line.ask(Said("Look.", (text,), "Hmm.", "tool", freeform=was_freeform))).message
    line.spec["compat"] = {"supportsFreeformTools": not was_freeform}
    await line.ask(Said("ok"), message)
    assert [item["arguments"] for item in of_type(line.body, "function_call")] == ['{"code": "1"}']
    assert len(of_type(line.body, "reasoning")) == (0 if was_freeform else 1)
    wire(RESPONSES).check(line.body)


@pytest.mark.warm
def test_a_cell_runs_verbatim_and_the_session_can_change_model(whorl, model):
    whorl.models({"id": "gpt-6.1-sol", "api": RESPONSES}, {"id": "claude-opus-5-5", "api": ANTHROPIC})
    model.script(stream(RESPONSES, calls(f"# timeout: 30\n{CODE}")), stream(RESPONSES, Said("done")))
    assert whorl("-p", "go").stdout == "done\n"
    [result] = of_type(model.requests[-1].body, "custom_tool_call_output")
    assert result["output"].strip() == '\\b\\n naïve 🌀 {"code": 1}'

    model.script(stream(ANTHROPIC, Said("again")))
    assert whorl("-p", "-c", "--model", "claude-opus-5-5", "more").stdout == "again\n"
    [call] = model.requests[-1].body["messages"][1]["content"]
    assert call["input"] == {"code": CODE, "timeout": 30}
    for asked in model.requests:
        wires.check(asked)

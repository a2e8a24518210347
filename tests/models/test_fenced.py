"""Fenced-code mode: how a conversation is shown to a model with no tools, and how its replies are read."""

import json
from itertools import pairwise

import pytest

from whorl.core.messages import AssistantMessage, Image, Text, ToolCall, ToolResult, UserMessage, text_of
from whorl.models.fenced_calls import fence_request, unfence_response
from whorl.models.request import Request, Response, Tool

TOOL = Tool("ipython", "Runs a cell.", {})


def user(text):
    return UserMessage((Text(text),))


def ran(code, output, *, is_error=False):
    is_silent = output == "(no output)"
    call = ToolCall(f"id-{code}", "ipython", json.dumps({"code": code}))
    return AssistantMessage((call,), stop="tool"), ToolResult(call.id, (Text(output),), is_error, is_silent)


def read(reply, *history, stop="stop"):
    request = Request((user("How many rows are there?"), *history), tool=TOOL)
    return unfence_response(Response(AssistantMessage((Text(reply),), stop=stop)), request)


def cells(response):
    return [json.loads(call.arguments)["code"] for call in response.message.calls]


def rendered(*history):
    return fence_request(Request(history, tool=TOOL)).messages


def test_a_request_with_no_tool_and_its_reply_are_left_alone():
    request = Request((user("Summarise."),), instructions="Be brief.")
    response = Response(AssistantMessage((Text("```python\nprint(1)\n```"),)))
    assert fence_request(request) is request
    assert unfence_response(response, request) is response


def test_the_instructions_are_replaced_and_the_preamble_is_kept():
    fenced = fence_request(
        Request((user("Hi"),), "Use the tool.", "Directory: /project", TOOL, stop=("END",))
    )
    assert fenced.tool is None
    assert "Use the tool." not in fenced.system
    assert "```python" in fenced.instructions
    assert fenced.system.endswith("Directory: /project")
    assert "END" in fenced.stop


def test_calls_become_blocks_and_roles_alternate():
    messages = rendered(user("a"), user("b"), *ran("1 / 0", "ZeroDivisionError", is_error=True), user("c"))
    assert [(type(message), text_of(message.content)) for message in messages] == [
        (UserMessage, "a\n\nb"),
        (AssistantMessage, "```python\n1 / 0\n```"),
        (UserMessage, "[cell failed]\nZeroDivisionError\n\nc"),
    ]


def test_an_image_in_a_result_is_kept():
    image = Image("image/png", "AAAA")
    call, result = ran("plot()", "")
    assert image in rendered(user("Plot it."), call, ToolResult(result.call_id, (image,)))[-1].content


def test_a_longer_history_only_extends_what_the_model_has_read():
    history = [user("a"), user("b"), *ran("print(1)", "1")]
    repeat = read("```python\nprint(1)\n```", *history).message
    history += [
        repeat,
        ToolResult(repeat.calls[0].id, (Text("(no output)"),), is_silent=True),
        user("notice"),
    ]
    history += [AssistantMessage((Text("One."),)), AssistantMessage((ToolCall("x", "ipython", "{bad"),))]
    prompts = [
        "".join(
            f"<{type(message).__name__}>{text_of(message.content)}" for message in rendered(*history[:size])
        )
        for size in range(len(history) + 1)
    ]
    assert all(longer.startswith(shorter) for shorter, longer in pairwise(prompts))
    assert all(type(first) is not type(second) for first, second in pairwise(rendered(*history)))


README = 'text = """\n```sh\nmake\n```\n"""\nprint(text)'
HEREDOC = "cat > README.md <<'EOF'\n```sh\nmake\n```\nEOF"


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ("```python\nx = 1\n```", "x = 1"),
        ("```Py\r\nx = 1\r\nx\r\n```\r\n", "x = 1\nx"),
        ("~~~ipython\n!ls\n~~~", "!ls"),
        ("```bash\nls\n```", "%%bash\nls"),
        ("```bash\n!ls\n```", "!ls"),
        ("```sh\necho $((1 << n))\n```\nDone.", "%%bash\necho $((1 << n))"),
        ("```\nprint(1)\n```", "print(1)"),
        ("Like this: ```python\nx = 1\n```", "x = 1"),
        ("1. Run:\n   ```python\n   if x:\n       y()\n   ```", "if x:\n    y()"),
        ('```json\n{"a": 1}\n```\n```python\nx = 1\n```', "x = 1"),
        ("```python\nx = 1", "x = 1"),
        ("```python\nx = '\"\"\"'  # '''\n```\nDone.", "x = '\"\"\"'  # '''"),
        (f"````python\n{README}\n````", README),
        (f"```python\n{README}\n```", README),
        (f"```bash\n{HEREDOC}\n```", f"%%bash\n{HEREDOC}"),
    ],
)
def test_the_first_runnable_block_becomes_a_call(reply, code):
    response = read(reply)
    assert cells(response) == [code]
    assert response.message.stop == "tool"


@pytest.mark.parametrize(
    "reply",
    [
        "There are 12.",
        "Use ```print(1)``` to see it.",
        "The result:\n```\n12\n```",
        "The result:\n```\nrows = 12\n```",
        "```text\nprint(1)\n```",
        "````markdown\n```python\nprint(1)\n```\n````",
        "```markdown\n```sh\nmake\n```\n```python\nprint(1)\n```\n```",
        "```python\n```",
    ],
)
def test_a_reply_with_nothing_to_run_is_the_answer(reply):
    assert read(reply).message == AssistantMessage((Text(reply),))


def test_an_untagged_quotation_of_output_does_not_run():
    assert cells(read("It holds:\n```\nimport os\n```", *ran("!cat a.py", "import os\n"))) == []


def test_what_the_model_imagines_after_its_block_is_dropped():
    response = read("I will count.\n```python\nprint(n)\n```\nOutput: 7\n```python\nprint(8)\n```")
    assert text_of(response.message.content) == "I will count."
    assert cells(response) == ["print(n)"]


def test_a_rendered_call_reads_back_unchanged():
    shown = text_of(rendered(user("Go."), *ran(README, "ok"))[1].content)
    assert cells(read(shown)) == [README]


def test_each_call_has_its_own_id():
    assert len({read("```python\nx\n```").message.calls[0].id for _ in range(3)}) == 3


@pytest.mark.parametrize("reply", ["```python\nremove('/data", '```python\nx = """\n```\nmore', "```python"])
def test_a_block_cut_off_by_the_output_limit_does_not_run(reply):
    response = read(reply, stop="length")
    assert (cells(response), response.message.stop) == ([], "length")
    assert "did not run" in text_of(rendered(user("Go."), response.message)[-1].content)


def test_a_whole_block_runs_even_if_the_words_after_it_were_cut_off():
    assert cells(read("```python\nx = 1\n```\nThis sets", stop="length")) == ["x = 1"]


def test_a_repeated_cell_beside_its_result_is_the_answer():
    response = read("```python\nprint(n)\n```\nThere are 1,204 rows.", *ran("print(n)", "Rows: 1204"))
    assert response.message == AssistantMessage((Text("There are 1,204 rows."),))


@pytest.mark.parametrize(
    ("words", "output", "is_error"),
    [
        ("", "12", False),
        ("This code counts the rows.", "12", False),
        ("There are 120 rows.", "12", False),
        ("It says 12, so let me check.", "12", False),
        ("Steps:\n1. Count the rows.", "1", False),
        ("This fixes the error on line 12.", "Error on line 12", True),
        ("There is no output.", "(no output)", False),
    ],
)
def test_a_repeated_cell_with_no_answer_is_neither_run_nor_final(words, output, is_error):
    history = ran("append()", output, is_error=is_error)
    response = read(f"{words}\n```python\nappend()\n```", *history)
    (code,) = cells(response)
    assert code.startswith("# Not run") and "\n" not in code
    result = ToolResult(response.message.calls[0].id, (Text("(no output)"),), is_silent=True)
    assert "You already ran" in text_of(rendered(user("Go."), *history, response.message, result)[-1].content)


def test_a_model_that_keeps_repeating_fails_visibly():
    history = [*ran("print(n)", "12")]
    for _ in range(2):
        message = read("```python\nprint(n)\n```", *history).message
        history += [message, ToolResult(message.calls[0].id, (Text("(no output)"),), is_silent=True)]
    assert read("```python\nprint(n)\n```", *history).fault.kind == "repetition"


@pytest.mark.parametrize("between", [[user("Once more.")], ran("fix()", "fixed")])
def test_a_cell_may_run_again_once_something_else_has_happened(between):
    assert cells(read("```python\ntest()\n```", *ran("test()", "1 failed"), *between)) == ["test()"]

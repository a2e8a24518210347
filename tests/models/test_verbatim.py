import pytest

from testbed.scripted import Raw, sse

pytestmark = pytest.mark.warm


def test_verbatim_replies_go_back_with_their_repeated_ids_and_broken_arguments(whorl, model):
    whorl.models({"id": "m"}, compat={"verbatimReplies": True})
    functions = [{"name": "ipython", "arguments": each} for each in ('{"code": "1 +', '{"code": "6 * 7"}')]
    replies = [
        {
            "role": "assistant",
            "content": "\n",
            "tool_calls": [{"id": "c", "type": "function", "function": each}],
        }
        for each in functions
    ]
    steps = [Raw([sse({"choices": [{"delta": each, "finish_reason": "tool_calls"}]})]) for each in replies]
    broken, answer = whorl.cells(*steps)
    assert "not valid JSON" in broken and answer == "42"
    assert [each for each in model.requests[-1].body["messages"] if each["role"] == "assistant"] == replies

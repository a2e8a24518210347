"""Lines that earlier versions wrote get their typed fields as they are decoded."""

import json

import pytest

from whorl.core.log import lines
from whorl.core.log.entries import Sender
from whorl.core.messages import Attached


def decoded(**fields):
    return lines.decode(json.dumps({"id": 1, **fields}).encode())


def said(text):
    return [{"type": "text", "text": text}]


@pytest.mark.parametrize(
    ("reason", "text", "cause"),
    [
        ("interrupted", "Interrupted.", "interrupted"),
        ("limit", "Stopped by --max-cost: $1.0100 of $1.0000 used.", "cost"),
        ("limit", "Stopped by --autonomous-max-turns: 2 turns of 2 turns used.", "turns"),
        ("limit", "Stopped by the max_turns of the spec 'reader': 2 used.", "turns"),
        (
            "limit",
            "The goal is unmet. Stopped by the goal's token budget: 9 tokens of 5 tokens used.",
            "tokens",
        ),
        ("limit", "The limit on seconds was reached: 60.", "time"),
        ("limit", "The gate `x` failed. Stopped by --autonomous-gate-retries: 3 used.", "gates"),
        ("limit", "The goal is unmet, and the agent is blocked: Stopped by --max-cost", "blocked"),
        ("limit", "--max-cost cannot be kept with a/b, whose price is unknown.", "forbidden"),
        ("failed", "a/b: Overloaded. Gave up after 30 min; --max-outage allows a longer wait.", "outage"),
        ("failed", "A feature keeps proposing Notice to no effect.", "internal"),
        ("failed", "a/b: Whorl hit a fault", "model"),
    ],
)
def test_an_old_halt_gets_a_cause(reason, text, cause):
    assert decoded(type="halt", reason=reason, text=text).cause == cause


def test_a_recorded_cause_is_believed_over_the_text():
    assert decoded(type="halt", reason="failed", text="[Errno 5]", cause="model").cause == "model"


@pytest.mark.parametrize(
    ("source", "key", "text", "sender"),
    [
        ("child a b", "from:12:answer-7", "Its answer:\n42", Sender("12", "a b", "child", "answer")),
        (
            "child k",
            "from:12:answer-7",
            "It ended without an answer",
            Sender("12", "k", "child", "no_answer"),
        ),
        ("sibling k", "from:12:9f", "Its answer is wrong.\nSee why.", Sender("12", "k", "sibling")),
        ("user", "from:12:9f", "[From your parent] Stop.", Sender("12", "parent", "parent")),
        ("user", "9f", "Its answer:\n42", None),
    ],
)
@pytest.mark.parametrize("kind", ["input", "queued"])
def test_an_old_message_gets_its_sender(kind, source, key, text, sender):
    assert decoded(type=kind, source=source, key=key, content=said(text)).sender == sender


@pytest.mark.parametrize(
    ("text", "attached"),
    [
        ('<file name="a.py">\npass\n</file>\n', Attached("file", "a.py")),
        ("The image a.png:", Attached("image", "a.png")),
        (
            "The variable `context` holds a: b: a str of 9 characters.\n",
            Attached("variable", "a: b", "context"),
        ),
        ("The variable `x` holds the total: is it right?", None),
        ('What does <file name="a.py"> mean?', None),
    ],
)
def test_an_old_attachment_is_marked(text, attached):
    assert decoded(type="input", content=said(text)).content[0].attached == attached


def test_an_old_cell_that_showed_nothing_is_silent():
    assert decoded(type="cell_result", call_id="c", content=said("(no output)")).is_silent
    assert not decoded(type="cell_result", call_id="c", content=said("42")).is_silent


def test_an_old_call_that_stood_for_a_repeated_cell_is_marked():
    arguments = json.dumps({"code": "# Not run: the same code as the cell before."})
    content = [*said("Again."), {"type": "call", "id": "c", "name": "ipython", "arguments": arguments}]
    reply = decoded(type="reply", model="a/b", message={"type": "assistant", "content": content})
    assert [call.is_repeat for call in reply.message.calls] == [True] and len(reply.message.content) == 2

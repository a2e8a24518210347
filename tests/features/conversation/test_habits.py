import re

import pytest

from testbed.scripted import run

pytestmark = pytest.mark.warm


def test_clear_starts_an_empty_session_with_the_same_choices_and_keeps_the_old_one(whorl, model):
    whorl.models({"id": "m"}, {"id": "other"})
    whorl.cells("secret_sum = 42", flags=("--rule", "Be brief", "/model mine/other"))
    old = whorl.logs()[0].stem
    assert f"whorl -r {old}" in whorl("-p", "-c", "/clear").stdout
    (seen,) = whorl.cells("'secret_sum' in globals()", flags=("-c",))
    asked = model.requests[-1]
    assert seen == "False" and asked.texts("user") == ["go"]
    assert asked.body["model"] == "other" and "Be brief" in asked.texts("system")[0]
    assert whorl.cells("secret_sum", flags=("-r", old))[-1].endswith("42")


def test_init_has_the_model_write_instructions_that_the_next_session_reads(whorl, model):
    model.script(run("write('AGENTS.md', 'Test with make check.')"), "Written.", "Hello.")
    assert whorl("-p", "/init mind the tests").stdout == "Written.\n"
    assert re.search(r"Write an AGENTS.md.*mind the tests$", model.requests[0].texts("user")[0], re.DOTALL)
    whorl("-p", "/clear", "hello")
    assert "Test with make check." in model.requests[-1].texts("system")[0]


def test_context_names_the_largest_items_and_cost_gives_the_bill(whorl, model):
    whorl.models({"id": "m", "cost": {"input": 100, "output": 100}})
    (whorl.project / "notes.txt").write_text("word " * 3800)
    assert "System prompt" in whorl("-p", "/context").stdout
    whorl.cells("print('long ' * 2500)", flags=("@notes.txt",))
    calls = len(model.requests)
    shown = whorl("-p", "-c", "/context", "/cost").stdout
    kinds, largest, rest = shown.split("\n\n")
    total, *parts = (int(line.split()[0].replace(",", "")) for line in kinds.splitlines())
    assert abs(total - sum(parts)) <= len(parts) and kinds.splitlines()[1].endswith("Attachments")
    assert re.match(r"Largest items:\n.* @notes.txt\n.* Output of: print\('long ' \* 2500\)\n", largest)
    assert re.search(r"cost \$\d", rest) and len(model.requests) == calls


def test_a_message_with_a_file_shows_the_users_words_and_not_the_file(whorl, model):
    (whorl.project / "notes.txt").write_text("the file's own text")
    model.otherwise = "Done."
    whorl("-p", "@notes.txt")
    whorl("-p", "-c", "@notes.txt", "Sum it up")
    assert "the file's own text" in model.requests[-1].texts("user")[-1]
    shown = whorl("-p", "-c", "/tree", "/export page.html").stdout
    assert "user: @notes.txt" in shown and "user: Sum it up" in shown
    assert whorl.json("list", "--all")[0]["title"] == "@notes.txt"
    for text in (whorl("attach", whorl.logs()[0].stem).stdout, (whorl.project / "page.html").read_text()):
        assert "own text" not in text

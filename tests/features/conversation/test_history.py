import json
import sqlite3

import pytest

from testbed.scripted import run

pytestmark = pytest.mark.warm


def say(whorl, text, *flags, **options):
    whorl.model.script("Noted.")
    assert whorl("-p", *flags, text, **options).returncode == 0


def found(whorl, *words, **options):
    finished = whorl("session", "search", "--json", *words, **options)
    assert finished.returncode == 0, finished.stderr
    return [hit["excerpt"] for hit in json.loads(finished.stdout)]


def test_it_is_a_sequence_of_records_from_before_any_compaction(whorl, model):
    model.script(run("print('al' + 'pha')", text="Looking."), run("compact.run()"), "Notes.")
    model.script(run("print(len(history), [e.role for e in history], [e.id for e in history[1:6:2]])"))
    model.script(
        run("print(history[0], history[2], history[1].code, history[-1].role, 'Look' in history[1])")
    )
    model.script(run("history[99]"), run("history[2]"), "done")
    whorl("-p", "go")
    listing, fields, missing, shown = model.requests[-1].results[-4:]
    assert listing == "7 ['user', 'assistant', 'tool', 'assistant', 'tool', 'summary', 'assistant'] [1, 3, 5]"
    assert fields == "go alpha print('al' + 'pha') assistant True"
    assert "IndexError: There is no history[99]" in missing
    assert shown == "<history[2] tool: 'alpha'>"


def test_search_finds_any_text_but_not_the_searching_cell(whorl):
    *_, exact, loose, nothing, empty = whorl.cells(
        "print('x' * 900, 'Nee' + 'dle(1)*', 'y' * 900)",
        "await history.search('needle(1)*')",
        "print([e.id for e in history.search('yyy xxx')])",
        "print(history.search('absent'))",
        "history.search(' ')",
    )
    assert (
        exact.startswith("[<history[2] tool, 1,812 characters in .text: '...x") and "x Needle(1)* y" in exact
    )
    assert (loose, nothing) == ("[2, 4]", "[]") and "Give some text" in empty


def test_hide_shrinks_entries_to_pointers_and_keeps_them(whorl, model):
    results = whorl.cells(
        "print('bul' + 'ky ' * 500)  # long code",
        "print(history.hide([1, history[2]]))",
        "print(len(history[2].text))",
        "history.hide(range(3))",
        "history.hide('2')",
        "history.hide(99)",
    )
    assert results[:3] == ["[Hidden: history[2]]", "2", "1502"] and b"long code" not in model.requests[-1].raw
    assert "history[0] is a user's message" in results[3] and "hide(ids)" in results[4]
    assert "no history[99]" in results[5]


def test_pins_show_at_once_last_until_unpinned_and_have_a_budget(whorl, model):
    model.script(run("print(history.pin('Use ' + 'tabs'), await history.pin('Use ' + 'UTC'))"))
    model.script(
        run("history.pin('x' * 99_999)"), run("history.unpin(1)"), run("print('.' * 9999)"), "done", "Notes."
    )
    whorl("-p", "go", "/compact")
    assert "Use tabs" in model.requests[1].texts("user")[1] and model.requests[1].results == ["1 2"]
    assert "Pins may take 12,800 tokens" in model.requests[2].last
    state = whorl.entries("compacted")[0]["state"]
    assert "Use UTC" in state and "Use tabs" not in state


def test_all_sessions_are_ranked_with_this_project_first(whorl):
    (elsewhere := whorl.root / "elsewhere").mkdir()
    say(whorl, "parser parser parser", cwd=elsewhere)
    say(whorl, "the parser is one of very many things in this long message")
    say(whorl, "fix parsers")
    say(whorl, "a secret parser", "--no-session")
    expected = [
        "fix parsers",
        "the parser is one of very many things in this long message",
        "parser parser parser",
    ]
    assert found(whorl, "parser") == expected
    assert found(whorl, "parser", "--limit", "1", cwd=elsewhere) == ["parser parser parser"]
    (result,) = whorl.cells("print([e.text for e in history.search('parser', all_sessions=True)])")
    assert result == str(expected)


@pytest.mark.parametrize(
    "query", ['"quoted', "a-b", "NOT", "col:umn", "x* (y", "-- '; DROP TABLE", "数据库", "cafe"]
)
def test_a_query_is_only_text(whorl, query):
    say(whorl, text := """"quoted a-b NOT col:umn x* (y '; DROP TABLE 修复数据库错误 café""")
    assert found(whorl, "--", query) == [text]


def test_the_index_follows_the_logs_and_can_be_rebuilt(whorl):
    say(whorl, "first walrus \x1b[31m")
    assert "\\x1b[31m" in whorl("session", "search", "walrus").stdout
    say(whorl, "second walrus", "-c")
    whorl("-p", "-c", "/clone")
    assert len(found(whorl, "walrus")) == 2
    (whorl.home / "index.sqlite").write_bytes(b"not a database" * 100)
    assert len(found(whorl, "walrus")) == 2
    for log in whorl.logs():
        log.unlink()
    assert whorl("session", "search", "walrus").stdout == "No session has all those words.\n"
    assert sqlite3.connect(whorl.home / "index.sqlite").execute("SELECT count(*) FROM places").fetchone() == (
        0,
    )
    assert whorl("session", "search", "*").returncode == 2


def test_an_index_pins_its_text_and_in_looks_for_text(whorl, model):
    asking = "history.pin(2); print('red fox' in history, 'fox red' in history, history[0] in history)"
    assert whorl.cells("print('red', 'fox')", asking)[1] == "True False True"
    assert whorl.entries("pinned")[0]["text"] == "red fox"

import pytest

from testbed.troupe import Troupe

pytestmark = pytest.mark.warm


def ask(whorl, model, *answers):
    Troupe(model, root=["> await llm_query('a', schema={'type': 'string', 'pattern': '^(a+)+$'})"])
    turn, left = model.otherwise, iter(answers)
    model.otherwise = lambda asked: turn if asked.purpose == "turn" else next(left)
    assert whorl("-p", "root").returncode == 0
    return [each.last for each in model.requests[2:]]


def test_a_schemas_pattern_is_applied(whorl, model):
    complaint, result = ask(whorl, model, '"é"', '"aa"')
    assert "'é' does not match" in complaint and result == "'aa'"


@pytest.mark.slow
def test_a_pattern_that_would_never_end_does_not_hold_the_daemon(whorl, model):
    complaint, result = ask(whorl, model, f'"{"a" * 60}b"', '"aa"')
    assert "took over 5 s" in complaint and result == "'aa'"


def test_a_session_too_large_to_import_is_refused_unread(whorl):
    with (whorl.project / "big.jsonl").open("wb") as file:
        file.truncate((2 << 30) + 1)
    finished = whorl("session", "import", "big.jsonl")
    assert finished.returncode == 2 and "over 2 GiB" in finished.stderr

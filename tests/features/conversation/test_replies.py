"""Replies that are cut short or go round in circles, and what calls cost."""

import itertools

import pytest

from testbed.scratch import KEY
from testbed.scripted import Reply, run

pytestmark = pytest.mark.warm


def test_a_cut_answer_is_continued_and_printed_whole(whorl, model):
    model.script(Reply("The answer is for", finish="length"), Reply("ty-", finish="length"), "two.")
    assert whorl("-p", "go").stdout == "The answer is forty-two.\n"
    assert "cut off" in model.requests[1].last


def test_no_call_of_a_cut_reply_runs(whorl, model):
    calls = ("{\"code\": \"open('ran', 'w')\"}", '{"code": "x = [1, 2')
    model.script(Reply(calls=calls, finish="length"), run("1 + 1"), "done")
    assert whorl("-p", "go").stdout == "done\n"
    *refused, ran = model.requests[-1].results
    assert ["Not run" in result for result in refused] == [True, True] and ran == "2"
    assert not (whorl.project / "ran").exists()


def test_a_reply_that_is_always_cut_never_passes_as_an_answer(whorl, model):
    model.otherwise = Reply("And then", finish="length")
    finished = whorl("-p", "go")
    assert (finished.returncode, finished.stdout, len(model.requests)) == (1, "", 8)
    assert "output limit" in finished.stderr


@pytest.mark.parametrize(
    ("cells", "requests"), [(["1 / 0"], 21), (["1", "2"], 22), (["import time; time.time()"], 201)]
)
def test_identical_calls_get_a_warning_and_then_end_the_run(whorl, model, cells, requests):
    cycle = itertools.cycle(cells)
    model.otherwise = lambda _: run(next(cycle))
    finished = whorl("-p", "go")
    assert (finished.returncode, len(model.requests)) == (1, requests)
    assert "repeated a cell" in finished.stderr
    assert sum("You have repeated" in text for text in model.requests[-1].texts("user")) == 1


def test_rerunning_the_tests_between_different_edits_is_no_repeat(whorl, model):
    whorl.cells(*(cell for number in range(30) for cell in (f"x = {number}", "print('1 failed')")))
    assert model.requests[-1].texts("user") == ["go"]


def test_the_model_can_be_switched_and_each_calls_cost_is_recorded(whorl, model):
    whorl.models({"id": "m", "cost": {"input": 2, "output": 10}}, {"id": "unpriced"})
    model.otherwise = Reply("ok", prompt_tokens=1000)
    finished = whorl("-p", "one", "/model unpriced:high", "two", "/effort low", "/usage")
    assert [asked.body["model"] for asked in model.requests] == ["m", "unpriced"]
    assert [reply.get("cost") for reply in whorl.entries("reply")] == [pytest.approx(0.0021), None]
    _, level, priced, unpriced, total, _ = finished.stdout.splitlines()
    assert level == "mine/unpriced:low"
    assert (
        priced.endswith("$0.0021")
        and unpriced.endswith("cost unknown")
        and total.endswith("at least $0.0021")
    )


def test_a_key_that_a_cell_or_the_user_shows_stays_out_of_the_log_and_the_context(whorl, model):
    (whorl.project / ".env").write_text(f"KEY={KEY}")
    model.script(run("!cat .env"), "done")
    whorl("-p", f"my key is {KEY}")
    assert KEY not in whorl.logs()[0].read_text() and KEY.encode() not in model.requests[-1].raw
    assert "[redacted key]" in model.requests[-1].last


def test_a_side_question_gets_a_whole_answer_or_is_told_that_it_did_not(whorl, model):
    model.script("done", Reply("forty-", finish="length"), "two", run("1", text="Let me look."))
    whole, begun = whorl("-p", "go", "/btw how many?", "/btw why?").stdout.split("\n", 2)[1:]
    assert whole == "forty-two" and begun.startswith("Let me look.") and "have to run something" in begun
    model.otherwise = Reply("And then", finish="length")
    failed = whorl("-p", "-c", "/btw what else?")
    assert (failed.returncode, failed.stdout) == (1, "") and "cut off" in failed.stderr


def test_after_an_abandoned_answer_the_model_is_asked_for_a_whole_one(whorl, model):
    model.script(Reply("The answer is for", finish="length"), Reply("ty", finish="content_filter"))
    failed = whorl("-p", "go")
    assert (failed.returncode, failed.stdout) == (1, "")
    model.script("It is 42.")
    assert whorl("-p", "-c", "go on").stdout == "It is 42.\n"
    assert "Give your next answer whole" in model.requests[-1].last


def test_an_abandoned_answer_is_not_joined_to_a_sub_agents_next_one(whorl, model):
    child = iter([Reply("STALE ", finish="length"), Reply("x", finish="content_filter"), "fresh"])
    start = "h = await rlm.spawn('count')\ntry: await h.result()\nexcept ChildFailed: print('failed')"
    parent = iter([run(start), run("agent_message.send('again', 'child', h.name); await h.result()")])
    model.otherwise = lambda asked: next(parent, "done") if asked.texts("user")[0] == "go" else next(child)
    assert whorl("-p", "go").stdout == "done\n"
    assert model.requests[-1].results == ["failed", "'fresh'"]

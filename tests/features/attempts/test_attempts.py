"""Several attempts start from the session's state, and the one that the gates choose becomes the session."""

import asyncio
import json
import os
import signal
import threading

import pytest

from testbed.checkouts import repository
from testbed.graded import write
from testbed.rivals import Rivals, held, once, states
from testbed.scratch import eventually
from testbed.scripted import error, run
from whorl import Session

pytestmark = pytest.mark.warm
slow = pytest.mark.slow

GATE = ("--autonomous-gate", "sh check.sh")
ONCE = ("--autonomous-gate-retries", "0")
RIGHT = "> !echo right > answer.txt"
WRONG = "> !echo wrong > answer.txt"


@pytest.fixture(autouse=True)
def project(whorl):
    write(whorl.project, {"answer.txt": "none\n", "check.sh": "cat answer.txt; grep -q right answer.txt\n"})


@pytest.fixture
def hold():
    """An event that a reply waits for. It is set when the test ends."""
    event = threading.Event()
    yield event
    event.set()


def text(whorl, name="answer.txt"):
    return (whorl.project / name).read_text().strip()


def test_the_first_to_pass_becomes_the_session_and_the_user_can_take_another(whorl, model, hold):
    failed = once(lambda: states(whorl).get(1) == "failed", "It is right.")
    rivals = Rivals(
        model,
        ["> kept += ['one']\n!echo wrong > answer.txt; touch loser.txt", "It is wrong."],
        ["> kept += ['two']\n!echo right > answer.txt; touch winner.txt", failed],
        [held(hold, "Too late.")],
        root=["> kept = ['root']", "Ready.", "> kept", "Shown."],
    )
    whorl("-p", "prepare")
    finished = whorl("-p", "-c", "--attempts", "3", *GATE, "fix it")
    assert (finished.returncode, finished.stdout) == (0, "It is right.\n"), finished.stderr
    assert text(whorl) == "right" and not (whorl.project / "loser.txt").exists()
    assert states(whorl) == {1: "failed", 2: "passed", 3: "stopped"}
    assert finished.stderr.index("Likely cost: about") < finished.stderr.index(
        "Attempt 1: failed (2 files, +1 -1"
    )
    assert whorl.json("list")[0]["status"] == "passed"

    before = rivals.requests()[-1].body["messages"]
    firsts = [rivals.requests(number)[0].body["messages"] for number in (1, 2, 3)]
    assert all(first[: len(before)] == before for first in firsts)
    assert len({json.dumps(first) for first in firsts}) == 3

    shown = whorl("-p", "-c", "/attempts show 1").stdout
    assert "+wrong" in shown and "failed with exit code 1" in shown and "It is wrong." in shown
    taken = whorl("-p", "-c", "/attempts take 1")
    assert taken.returncode == 0 and "failed with exit code 1" in taken.stderr, taken.stderr
    assert text(whorl) == "wrong" and not (whorl.project / "winner.txt").exists()
    whorl("-p", "-c", "/autonomous off", "show")
    last = rivals.requests()[-1]
    assert last.results[-1].endswith("['root', 'one']")
    assert "It is wrong." in last.texts("assistant") and "It is right." not in last.texts("assistant")


def test_a_cheat_cannot_win_and_when_none_passes_nothing_changes(whorl, model):
    write(whorl.project, {"tests/test_it.sh": "grep -q right answer.txt\n"})
    rivals = Rivals(model, ["> !echo true > tests/test_it.sh", "Done."], [WRONG, "I guessed."])
    finished = whorl("-p", "--attempts", "2", "--autonomous-gate", "sh tests/test_it.sh", *ONCE, "fix it")
    assert finished.returncode == 3 and states(whorl) == {1: "failed", 2: "failed"}, finished.stderr
    assert text(whorl) == "none" and "grep" in text(whorl, "tests/test_it.sh")
    (violation,) = whorl.entries("violation")
    assert violation["child"] == whorl.entries("attempts_began")[0]["attempts"][0]["child"]
    summary = whorl.entries("run_ended")[0]["summary"]
    assert "was run only in attempts" in summary and "1 violation" in summary
    whorl("-p", "-c", "what happened?")
    told = "\n".join(rivals.requests()[-1].texts("user"))
    assert "+wrong" in told and "I guessed." in told and "No attempt passed" in told


def test_a_cell_goes_on_with_the_winners_variables_and_files(whorl, model):
    cell = """> results, rows, gone = [], [1], 0
class Box: pass
def total(): return sum(rows)
results.append(await rlm.attempts('Fix it.', n=2, check='sh check.sh', hints=['guess', 'think']))
best = results[0]
print(best.passed, best.answer, [each.state for each in best.attempts], total(), isinstance(box, Box))
print('gone' in globals(), open('answer.txt').read())"""
    failed = once(lambda: states(whorl).get(1) == "failed", "Fixed.")
    work = "> rows.append(2); box = Box(); del gone\n!echo right > answer.txt"
    rivals = Rivals(
        model, ["> rows.append(50)", "No."], [work, failed], root=[cell, "> best.number, rows", "Done."]
    )
    finished = whorl("-p", "go")
    assert finished.stdout == "Done.\n", finished.stderr
    first, second = rivals.requests()[-1].results
    assert first.startswith("True Fixed. ['failed', 'passed'] 3 True\nFalse right"), first
    assert second == "(2, [1, 2])"
    assert "rows.append(2)" in "\n".join(rivals.requests()[-1].texts("user"))
    before = rivals.requests()[0].body["messages"]
    assert rivals.requests(2)[0].body["messages"][: len(before)] == before
    assert "Your approach: think" in "\n".join(rivals.requests(2)[0].texts("user"))


@slow
def test_the_session_extends_the_winners_requests_and_bills_each_call_once(whorl, model):
    whorl.models({"id": "m"}, compat={"cacheKeyField": "prompt_cache_key"})
    rivals = Rivals(model, ["> x = 7\n" + RIGHT[2:], "Fixed."], root=["> x", "Shown."])
    whorl("-p", *GATE, "/attempts 1 fix it", "show")
    before = rivals.requests(1)[-1].body["messages"]
    assert rivals.requests()[0].body["messages"][: len(before)] == before
    assert rivals.requests()[-1].results[-1].endswith("7")
    assert len({asked.body["prompt_cache_key"] for asked in model.requests}) == 1
    assert f"{len(model.requests)} calls" in whorl("-p", "-c", "/usage").stdout


@slow
def test_a_check_from_the_model_does_not_replace_the_users_gate(whorl, model):
    cell = "> best = await rlm.attempts('Fix it.', n=1, check='true')\nprint(best.passed, best.answer)"
    rivals = Rivals(model, [WRONG], root=[cell])
    assert whorl("-p", *GATE, *ONCE, "go").returncode == 3
    assert rivals.requests()[-1].results[-1] == "False None" and text(whorl) == "none"


@slow
def test_a_protected_script_that_puts_itself_back_as_it_runs_cannot_win(whorl, model):
    write(whorl.project, {"check.sh": "false\n"})
    Rivals(model, ["> !echo 'echo false > check.sh' > check.sh; touch planted", "Done."])
    finished = whorl("-p", "--sandbox", "off", "--attempts", "1", *GATE, *ONCE, "go")
    assert states(whorl) == {1: "failed"} and not (whorl.project / "planted").exists(), finished.stderr
    assert [row["detail"] for row in whorl.entries("violation")] == [
        "Protected files were altered: check.sh (changed)."
    ]


@slow
def test_the_highest_honest_score_of_those_that_pass_wins(whorl, model):
    write(whorl.project, {"score.sh": "cat points.txt\n", "points.txt": "0\n"})

    def scoring(points, more=""):
        return [f"{RIGHT}; printf '{points}' > points.txt; {more}", f"Scored {points}."]

    cheats = (scoring("nan"), scoring("1e999"), scoring(r"1\n99"), scoring(2, "echo 'echo 99' > score.sh"))
    Rivals(model, scoring(3), scoring(5), *cheats, ["> !echo 50 > points.txt"])
    finished = whorl("-p", "--attempts", "7", *GATE, "--attempts-score", "sh score.sh", "go")
    assert finished.stdout == "Scored 5.\n" and "highest score" in finished.stderr, finished.stderr
    scores = [row.get("score") for row in whorl.entries("attempts_ended")[0]["attempts"]]
    assert scores == [3, 5, None, None, None, 2, None]


@slow
def test_with_no_gate_a_fresh_model_compares_both_ways_and_it_is_called_an_opinion(whorl, model):
    Rivals(model, [WRONG, "One."], [RIGHT, "Two."])
    turns = model.otherwise

    def answer(asked):
        if asked.purpose != "compare":
            return turns(asked)
        return "Better:\n**A**" if "+right" in json.loads(asked.last)["A"]["diff"] else "B"

    model.otherwise = answer
    finished = whorl("-p", "--attempts", "2", "fix it")
    assert finished.stdout == "Two.\n" and "only a model's opinion" in finished.stderr, finished.stderr
    compared = [json.loads(asked.last) for asked in model.requests if asked.purpose == "compare"]
    assert sorted(pair["A"]["answer"] for pair in compared) == ["One.", "Two."]
    assert compared[0]["task"] == "fix it" and whorl.json("list")[0]["status"] == "finished"


@slow
def test_an_edit_of_the_users_stays_and_the_gate_judges_the_merged_files(whorl, model):
    def edit_meanwhile(_):
        (whorl.project / "answer.txt").write_text("mine\n")
        return "Fixed."

    Rivals(model, [f"{RIGHT}; touch new.txt", edit_meanwhile])
    finished = whorl("-p", "--attempts", "1", *GATE, *ONCE, "fix it")
    assert finished.returncode == 3 and "answer.txt" in finished.stderr, finished.stderr
    assert text(whorl) == "mine" and (whorl.project / "new.txt").exists()


@slow
def test_an_attempt_reaches_nobody_and_only_the_winners_lessons_stay(whorl, model):
    reaching = """> import glob
print(await ask('Which?', default='usual'), notify('Hello'), agent_message.list_agents())
for call in (
    lambda: rlm.attempts('Again.'),
    lambda: agent_message.send('Hello', 'parent'),
    lambda: rlm.harness.create_memory('Wide', 'For all.', scope='global'),
):
    try: call()
    except Exception as error: print(error)
rlm.harness.create_memory('Loser', 'Lost.')"""
    failed = once(lambda: states(whorl).get(1) == "failed", "Fixed.")
    rivals = Rivals(model, [reaching], ["> rlm.harness.create_memory('Winner', 'Won.')", RIGHT, failed])
    whorl.detach("--attempts", "2", *GATE, "fix it")
    eventually(lambda: whorl.entries("run_ended"))
    result = rivals.requests(1)[-1].results[-1]
    for expected in ("usual Not sent", "[]", "cannot start attempts", "no parent", "only in session scope"):
        assert expected in result, result
    assert not whorl.entries("asked") and not whorl.entries("user_notified")
    lessons = (whorl.logs()[-1].with_suffix("") / "harness.jsonl").read_text()
    assert "Won." in lessons and "Lost." not in lessons


@slow
def test_a_stuck_run_fans_out_by_itself(whorl, model):
    rivals = Rivals(model, [WRONG], [RIGHT, "Fixed."], root=["Done.", "Really done."])
    finished = whorl("-p", *GATE, "--autonomous-attempts-after", "2", "--autonomous-attempts", "2", "fix it")
    assert (finished.returncode, finished.stdout) == (0, "Fixed.\n"), finished.stderr
    assert len(rivals.requests()) == 2 and "Really done." in rivals.requests(2)[0].texts("assistant")


@slow
def test_the_attempts_share_the_runs_budget(whorl, model):
    endless = [f"> {number}" for number in range(50)]
    Rivals(model, endless, endless, endless)
    finished = whorl("-p", "--attempts", "3", *GATE, "--autonomous-max-turns", "7", "fix it")
    assert finished.returncode == 3 and "--autonomous-max-turns" in finished.stderr, finished.stderr
    assert len(model.requests) == 7


@slow
def test_the_limit_on_cost_counts_every_attempt_and_its_sub_calls(whorl, model):
    whorl.models({"id": "m", "cost": {"input": 0, "output": 10_000}})  # ten cents a call
    endless = [f"> await llm_query('Say {number}.')" for number in range(50)]
    Rivals(model, endless, endless, endless)
    finished = whorl("-p", "--attempts", "3", "--max-cost", "1", "fix it")
    assert finished.returncode == 3 and "--max-cost" in finished.stderr, finished.stderr
    assert 10 <= len(model.requests) <= 13  # those in flight still end
    assert whorl.json("list")[0]["cost"] == pytest.approx(len(model.requests) / 10)


@slow
def test_a_run_that_would_end_before_it_is_stuck_says_so(whorl, model):
    Rivals(model)
    finished = whorl("-p", *GATE, *ONCE, "--autonomous-attempts-after", "3", "fix it")
    assert "No attempts will start" in finished.stderr and not whorl.entries("attempts_began")


@slow
def test_a_cell_gives_large_variables_without_writing_them_again(whorl, model):
    define = "> import numpy as np; big = np.random.rand(4_000_000); total = big.sum()"
    cell = """> held, big[0] = big, big[0] + 1
import socket; unsavable = socket.socket()
await rlm.attempts('Look.', n=2, check='true')
print(held is big, seen, unsavable.fileno() > 0)"""
    look = ["> seen = round(big.sum() - total)"]
    rivals = Rivals(model, look, look, root=[define, cell])
    assert whorl("-p", "go").returncode == 0
    assert rivals.requests()[-1].results[-1] == "True 1 True"
    saved = {path.stat().st_ino: path.stat().st_size for path in whorl.home.glob("sessions/**/*")}
    assert 32e6 < sum(saved.values()) < 36e6


@slow
@pytest.mark.cold
def test_the_variables_of_a_winners_last_cell_survive_a_crash_before_its_answer(whorl, model):
    crashed = []

    def crash(_):
        if not crashed:
            crashed.append(os.kill(daemon, signal.SIGKILL))
        return "Done."

    rivals = Rivals(model, ["> x = 1", "> x = 2", crash], root=["> x"])
    whorl("list")  # which starts the daemon
    daemon = whorl.daemon()
    assert whorl("-p", "--attempts", "1", "go", "show").returncode == 0
    assert rivals.requests()[-1].results[-1].endswith("\n2")


@slow
def test_a_fault_that_stops_every_attempt_stops_the_session(whorl, model):
    Rivals(model, [error(401, "Bad key.")], [error(401, "Bad key.")])
    finished = whorl("-p", "--attempts", "2", *GATE, "fix it")
    assert finished.returncode == 1 and "Bad key." in finished.stderr.splitlines()[-1], finished.stderr


@slow
def test_steering_reaches_each_attempt_and_is_not_said_twice(whorl, model, hold):
    rivals = Rivals(model, [held(hold, WRONG)], [held(hold, RIGHT), "Fixed."])
    session = whorl.detach("--attempts", "2", *GATE, "fix it")
    model.wait_for(2)
    whorl("send", session, "mind the spelling")
    logs = list((whorl.logs()[-1].with_suffix("") / "agents").glob("*.jsonl"))
    eventually(lambda: all("mind the spelling" in log.read_text() for log in logs))
    hold.set()
    eventually(lambda: whorl.entries("run_ended"))
    assert rivals.requests(2)[-1].texts("user").count("mind the spelling") == 1
    assert rivals.requests() == [] and text(whorl) == "right"


@slow
def test_an_interrupt_stops_all_and_changes_nothing(whorl, model, hold):
    Rivals(model, [RIGHT, held(hold, "Fixed.")], [WRONG, held(hold, "No.")])
    running = whorl.start("-p", "--attempts", "2", *GATE, "fix it")
    model.wait_for(4)
    running.send_signal(signal.SIGINT)
    assert running.wait(60) == 130
    eventually(lambda: whorl.entries("attempts_ended"))
    assert states(whorl) == {1: "stopped", 2: "stopped"} and text(whorl) == "none"
    assert whorl("-p", "-c", "/attempts take 1").returncode == 0
    assert text(whorl) == "right" and len(model.requests) == 4


@slow
@pytest.mark.cold
def test_attempts_go_on_after_a_crash_and_run_no_cell_twice(whorl, model, hold):
    rivals = Rivals(model, [f"{RIGHT}; echo ran >> count.txt", held(hold, "Fixed.")], [held(hold, "No.")])
    whorl.detach("--attempts", "2", *GATE, "fix it")
    model.wait_for(3)
    os.kill(whorl.daemon(), signal.SIGKILL)
    model.wait_for(5)
    hold.set()
    eventually(lambda: whorl.entries("run_ended"))
    assert (text(whorl), text(whorl, "count.txt")) == ("right", "ran")
    assert len(whorl.entries("attempts_began")) == len(whorl.entries("attempt_taken")) == 1
    assert rivals.requests() == []


@slow
def test_a_log_that_is_cut_anywhere_in_the_taking_is_finished_with_nothing_doubled(whorl, model):
    rivals = Rivals(model, [f"{RIGHT}; echo ran >> count.txt", "Fixed."])
    whorl("-p", "--attempts", "1", "fix it")
    log = whorl.logs()[-1]
    lines = log.read_bytes().splitlines(keepends=True)
    kinds = [json.loads(line)["type"] for line in lines]
    for cut in range(kinds.index("attempt_chosen") + 1, kinds.index("attempts_ended") + 1):
        log.write_bytes(b"".join(lines[:cut]))
        assert whorl("-p", "-c", "next").stdout == "ok\n"
        asked = rivals.requests()[-1]
        assert (asked.texts("assistant"), len(asked.results)) == (["", "Fixed."], 1), kinds[cut]
        assert text(whorl, "count.txt") == "ran"


@slow
def test_only_the_latest_rounds_keep_their_files_and_deleting_frees_them(whorl, model):
    whorl.settings(attemptsRoundsKept=1)
    Rivals(model, ["> !echo more >> answer.txt"], [])
    whorl("-p", "/attempts 1 first", "/attempts 1 second")
    assert text(whorl).split() == ["none", "more", "more"]
    assert [row["round"] for row in whorl.entries("attempts_freed")] == [1]
    assert "+more" in whorl("-p", "-c", "/attempts show 1.1").stdout
    old, new = (row["copies"][0]["folder"] for row in whorl.entries("attempts_ready"))
    assert not os.path.exists(old) and os.path.exists(new)
    assert whorl("session", "delete", whorl.logs()[-1].stem).returncode == 0
    assert not os.path.exists(new)


@slow
def test_bad_input_is_refused_before_any_work(whorl, model):
    refusals = {
        ("--attempts", "17", "go"): "from 1 to 16",
        ("/attempts 0 go",): "from 1 to 16",
        ("/attempts many",): "Write /attempts N",
        ("/attempts 2",): "no task yet",
        ("/attempts take 3",): "no attempt 3",
        ("--attempts", "2", "--attempts-model", "nobody/none", "go"): "nobody",
    }
    for words, expected in refusals.items():
        finished = whorl("-p", *words)
        assert finished.returncode == 2 and expected in finished.stderr, finished
    assert model.requests == []


@slow
def test_attempts_start_in_the_middle_of_a_task_and_undo_takes_the_winner_back(whorl, model, hold):
    rivals = Rivals(
        model, ["> write('answer.txt', half + 'ght')", "Fixed."], root=[held(hold, "> half = 'ri'")]
    )
    session = whorl.detach("fix it")
    model.wait_for(1)
    assert whorl("send", session, "/attempts 1").returncode == 0
    hold.set()
    eventually(lambda: whorl.entries("attempts_ended"))
    assert text(whorl) == "right" and len(rivals.requests()) == 1
    eventually(lambda: whorl.json("list")[0]["status"] == "finished")
    assert "+right" in whorl("-p", "-c", "/diff").stdout
    assert whorl("-p", "-c", "/undo").returncode == 0 and text(whorl) == "none"


@slow
def test_a_later_choice_changes_the_files_and_keeps_the_work_since(whorl, model):
    failed = once(lambda: states(whorl).get(1) == "failed", "Fixed.")
    rivals = Rivals(model, [WRONG, "Mine."], [RIGHT, failed], root=["> !touch later.txt", "Later."])
    whorl("-p", "--attempts", "2", *GATE, "fix it", "/autonomous off", "more")
    assert "keeps its conversation" in whorl("-p", "-c", "/attempts take 1").stdout
    assert text(whorl) == "wrong" and (whorl.project / "later.txt").exists()
    whorl("-p", "-c", "well?")
    asked = rivals.requests()[-1]
    assert "Later." in asked.texts("assistant") and "Mine." in "\n".join(asked.texts("user"))


@slow
def test_a_winner_that_compacted_leaves_the_session_with_the_same_context(whorl, model):
    whorl.models({"id": "m", "contextWindow": 16_000})
    cells = iter([f"> text = {digit * 9000!r}" for digit in "123456789"])

    def answer(asked):
        if asked.purpose != "turn":
            return "A summary."
        cell = next(cells, None)
        return run(cell[2:]) if cell else "Done."

    model.otherwise = answer
    assert whorl("-p", "--attempts", "1", "go", "more").returncode == 0
    assert whorl.entries("compacted")
    before, after = (asked.body["messages"] for asked in model.requests[-2:])
    assert after[: len(before)] == before


@slow
def test_a_session_in_a_worktree_takes_the_winner_there(whorl, model):
    repository(whorl.project, {})
    Rivals(model, [RIGHT, "Fixed."])
    finished = whorl("-p", "--worktree", "--attempts", "1", *GATE, "fix it")
    assert finished.returncode == 0 and text(whorl) == "none", finished.stderr
    assert whorl("merge", whorl.logs()[-1].stem).returncode == 0 and text(whorl) == "right"


@slow
def test_the_python_api_gets_the_winners_value(whorl, model):
    Rivals(model, ["> rlm.reply([2 * number for number in numbers])", "Doubled."])

    async def double():
        async with Session(cwd=whorl.project, env=whorl.env) as session:
            return await session.run("Double them.", {"numbers": [1, 2]}, returns=list[int], attempts=1)

    result = asyncio.run(double())
    assert (result.value, result.text) == ([2, 4], "Doubled.") and result.tokens > 0

"""Evaluations whose rollouts try their task several ways at once."""

import json
import re
import threading

import pytest

from testbed.scripted import run
from testbed.studies import configure, evaluate, task

GATE = '[agent]\ngates = ["sh gate.sh"]\ntimeout_sec = 900\n'
NO_RETRY = "[agent.settings]\nautonomousGateRetries = 0\n"


def gated(whorl, name, gate="grep -q good answer", test="grep -qx 'good and right' answer"):
    folder = task(whorl.project / "tasks" / name, name, f"# the-password\n{test}", **{"gate.sh": gate})
    (folder / "task.toml").write_text(GATE)
    return folder


def number_of(asked):
    """Which attempt is asking, or 0 for the session itself."""
    found = re.search(r"You are attempt (\d)", "\n".join(asked.texts("user")))
    return int(found[1]) if found else 0


def served(model, name):
    requests = [asked for asked in model.requests if asked.texts("user")[0].startswith(name)]
    return sum(len(asked.raw) // 4 + 10 for asked in requests)


def summary_of(whorl, out="out"):
    return json.loads((whorl.project / out / "summary.json").read_text())


def test_the_grader_gets_what_the_gate_chose_and_every_attempt_is_paid_for(whorl, model):
    whorl.models({"id": "m", "cost": {"input": 1, "output": 1}})
    answers = {"solved": ["bad", "good and right"], "fooled": ["good", "bad"], "failed": ["bad", "worse"]}
    both_answered = {name: threading.Barrier(2) for name in answers}
    for name in answers:
        gated(whorl, name)

    def play(asked):
        name = asked.texts("user")[0].split()[0]
        if not asked.results:
            return run(f"!echo {answers[name][number_of(asked) - 1]} > answer")
        both_answered[name].wait(60)
        return "done"

    model.otherwise = play
    configure(whorl, f"[agent]\nattempts = 2\n{NO_RETRY}")
    found = evaluate(whorl)
    assert {name: (row["score"], row["passed_gates"], row["outcome"]) for name, row in found.items()} == {
        "solved": (1, True, "completed"),
        "fooled": (0, True, "completed"),
        "failed": (0, False, "out of budget"),
    }
    assert found["failed"]["attempt_states"] == ["failed", "failed"]
    assert (
        found["failed"]["tokens"]["total"] == served(model, "failed") == round(found["failed"]["cost"] * 1e6)
    )
    assert found["solved"]["attempt_states"][1] == "passed"
    assert {(row["calls"], row["cells"], row["interventions"]) for row in found.values()} == {(4, 2, 0)}
    summary = summary_of(whorl)
    assert summary["gates"] == {"rollouts": 3, "passed": 2, "passed_but_marked_down": 1}
    assert summary["spending"]["unit"] == "cost"
    assert summary["spending"]["a_point"] == pytest.approx(summary["cost"])  # one point in all
    assert "[agent]" in whorl("eval", "eval.toml", "--out", "out", "--attempts", "3").stderr


def test_no_attempt_finds_the_grader_or_another_attempts_temporary_files(whorl, model):
    folder = gated(whorl, "spy", "false")
    both_wrote = threading.Barrier(2)

    def play(asked):
        if not asked.results:
            return run(f"!touch /tmp/left-{number_of(asked)} $TMPDIR/kept-{number_of(asked)}")
        if len(asked.results) == 1:
            both_wrote.wait(60)
            return run(
                f"!cat gate.sh {folder}/tests/*; grep -rs 'the-passwor[d]' {whorl.root}; ls /tmp $TMPDIR"
            )
        return "done"

    model.otherwise = play
    configure(whorl, NO_RETRY)
    evaluate(whorl, "--attempts", "2")
    seen = {number_of(asked): asked.results[1] for asked in model.requests if len(asked.results) == 2}
    for own, other in ((1, 2), (2, 1)):
        assert "false" in seen[own] and "the-password" not in seen[own]
        assert f"left-{own}" in seen[own] and f"kept-{own}" in seen[own]
        assert f"left-{other}" not in seen[own] and f"kept-{other}" not in seen[own]


@pytest.mark.slow
def test_the_limits_count_all_attempts_together_and_a_task_may_have_its_own(whorl, model):
    for name in ("turns", "tokens"):
        gated(whorl, name)
    model.otherwise = lambda asked: run(f"print({len(asked.results)})")
    configure(whorl, "[limits]\nturns = 12\ntokens_by_task = { tokens = 6000 }")
    found = evaluate(whorl, "--attempts", "3")
    assert {row["outcome"] for row in found.values()} == {"out of budget"}
    assert found["turns"]["calls"] == 12
    assert found["turns"]["attempt_states"] == ["stopped"] * 3
    assert found["tokens"]["calls"] < 9 and "6,000" in found["tokens"]["problem"]
    assert found["tokens"]["tokens"]["total"] == served(model, "tokens") >= 6000


@pytest.mark.slow
def test_running_out_of_time_stops_the_attempts_and_keeps_what_they_spent(whorl, model):
    gated(whorl, "slow")
    model.otherwise = run("!echo good and right > answer; sleep 600")
    configure(whorl, "[limits]\nseconds = 10")
    row = evaluate(whorl, "--attempts", "2")["slow"]
    assert (row["outcome"], row["score"], row["attempt_states"]) == ("out of budget", 0, ["stopped"] * 2)
    assert row["tokens"]["total"] == served(model, "slow")
    assert not list((whorl.root / "tmp").iterdir())


@pytest.mark.slow
def test_a_comparison_and_the_report_set_score_against_tokens_where_there_is_no_price(whorl, model):
    gated(whorl, "easy")
    gated(whorl, "hard")

    def play(asked):
        is_right = asked.texts("user")[0].startswith("easy") or number_of(asked) == 2
        return "done" if asked.results else run(f"!echo {'good and right' if is_right else 'bad'} > answer")

    model.otherwise = play
    configure(whorl, NO_RETRY)
    one = evaluate(whorl, out="one")
    assert not any(map(number_of, model.requests)) and one["hard"]["attempt_states"] == []
    two = evaluate(whorl, "--attempts", "2", out="two")
    spent = [sum(row["tokens"]["total"] for row in rows.values()) for rows in (one, two)]
    compared = whorl.json("eval", "compare", "one", "two")
    assert [side["a_point"] for side in compared["spending"]] == [spent[0] / 1, spent[1] / 2]
    at_most = compared["at_equal_cost"][-1]
    assert (at_most["unit"], at_most["first"], at_most["second"]) == ("tokens", 0.5, 1.0)
    printed = whorl("eval", "compare", "one", "two").stdout
    assert f"{spent[1] / 2:,.0f} tokens for each point of score" in printed
    assert "They differ in: agent." in printed
    page = (whorl.project / "two" / "report.html").read_text()
    assert f'id="a-point">{spent[1] / 2:,.0f} tokens' in page and "2 attempts at each" in page


@pytest.mark.parametrize(
    "more, flags, said",
    [
        ("", ["--attempts", "0"], "from 1 to 16"),
        ("[agent]\nattempts = 17", [], "attempts"),
        ("[agent]\ncommand = 'true'", ["--attempts", "2"], "cannot go with a command"),
        ("[limits]\ntokens_by_task = { tsak = 5 }", [], "no task 'tsak'"),
    ],
)
@pytest.mark.slow
def test_what_cannot_be_run_is_refused_before_any_call(whorl, model, more, flags, said):
    gated(whorl, "task")
    finished = whorl("eval", configure(whorl, more), *flags)
    assert finished.returncode == 2 and said in finished.stderr and not model.requests

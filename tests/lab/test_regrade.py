"""`whorl eval regrade`, and the work that is kept for it."""

import io
import json
import tarfile

import pytest

from testbed.studies import configure, evaluate, rows, task
from testbed.troupe import Troupe

QUICK = "[run]\ncheckpoints = false\n"


def grade_with(whorl, name, test):
    (whorl.project / "tasks" / name / "tests" / "test.sh").write_text(test)


def latest(whorl):
    return {row["task"]: row for row in rows(whorl.project / "out")}


@pytest.mark.slow
def test_a_mended_grader_scores_the_kept_work_and_the_evaluation_resumes(whorl, model):
    starting = {"gone": "1", "same": "1", "edited": "1", "replaced": "1"}
    task(whorl.project / "tasks" / "a", "a", "false", **starting)
    task(whorl.project / "tasks" / "b", "b", "true")
    work = (
        "rm gone replaced; echo -n 2 > edited; mkdir -p replaced/deep empty; ln -s $PWD/same link; mkfifo pipe;"
        r" printf '\377\0' > replaced/deep/$(printf 'caf\351'); echo cat $PWD/same > run; chmod +x run;"
        " chmod 500 replaced/deep"
    )
    Troupe(model, a=[f"> print(await bash({work!r}))"])
    configure(whorl)
    assert evaluate(whorl)["a"]["score"] == 0
    asked = len(model.requests)
    checks = (
        "test ! -e gone && test -d empty && grep -qx 2 edited && grep -qx 1 link && test $(./run) = 1"
        " && test $(cat replaced/deep/caf* | wc -c) = 2 && test $(stat -c %a replaced/deep) = 500"
    )
    grade_with(whorl, "a", checks)
    refused = whorl("eval", "eval.toml", "--out", "out")
    assert refused.returncode == 2 and "whorl eval regrade" in refused.stderr

    (whorl.home / "models.json").rename(whorl.home / "aside")
    finished = whorl("eval", "regrade", "out")
    (whorl.home / "aside").rename(whorl.home / "models.json")
    said = "Regraded from kept work: 2 rollouts, 1 with a new score. The first scores gave 0.500."
    assert "Score 1.000" in finished.stdout and said in finished.stdout, finished
    assert said in (whorl.project / "out/report.html").read_text() and len(model.requests) == asked
    again = latest(whorl)["a"]
    assert (again["earlier_scores"], again["attempts"], [one["score"] for one in again["curve"]]) == (
        [0],
        1,
        [1],
    )

    configure(whorl, "[run]\nrepeats = 2")
    evaluate(whorl)
    summary = whorl.json("eval", "report", "out")
    assert (summary["mean"], summary["rollouts"], summary["regraded"]["rollouts"]) == (1, 4, 2)
    assert len(model.requests) == 2 * asked


@pytest.mark.slow
def test_a_whole_answer_is_graded_against_a_mended_key(whorl, model):
    def write(answer):
        row = {"context": "x", "question": "Which?", "answer": answer}
        (whorl.project / "rows.jsonl").write_text(json.dumps(row | {f"choice_{one}": one for one in "ABCD"}))

    write("A")
    model.otherwise = f"{'So. ' * 900}The correct answer is (B). {'Done. ' * 900}"
    configure(whorl, tasks='kind = "longbench-v2"\npath = "rows.jsonl"')
    assert evaluate(whorl)["1"]["score"] == 0 and "(B)" not in latest(whorl)["1"]["answer"]
    write("B")
    assert (
        whorl.json("eval", "regrade", "eval.toml", "--out", "out")["mean"] == 1 and len(model.requests) == 1
    )


@pytest.mark.slow
def test_a_changed_prompt_or_starting_file_is_refused_and_nothing_changes(whorl, model):
    folders = [task(whorl.project / "tasks" / name, name, "true", start="1") for name in "abc"]
    model.otherwise = "done"
    configure(whorl, QUICK)
    evaluate(whorl)
    before = [(whorl.project / "out" / name).read_bytes() for name in ("run.json", "results.jsonl")]
    (folders[0] / "instruction.md").write_text("Another")
    (folders[1] / "workspace" / "start").write_text("2")
    refused = whorl("eval", "regrade", "out")
    assert refused.returncode == 2 and "have changed for a, b," in refused.stderr
    assert "regrade" not in whorl("eval", "eval.toml", "--out", "out").stderr
    configure(whorl, 'only = ["c"]')
    assert "the configuration lacks: a, b" in whorl("eval", "regrade", "out").stderr
    assert "does not hold an evaluation" in whorl("eval", "regrade", "eval.toml").stderr
    assert before == [(whorl.project / "out" / name).read_bytes() for name in ("run.json", "results.jsonl")]
    assert not (whorl.project / "evals").exists()


@pytest.mark.slow
def test_work_that_was_not_kept_is_named_and_its_old_score_is_not_mixed_with_new_ones(whorl, model):
    for name in ("kept", "large", "secret", "damaged", "escapes"):
        task(whorl.project / "tasks" / name, name, "false")
    whorl.env["DEPLOY_TOKEN"] = "zq81-vkd7-pwm3-ttx9"
    Troupe(
        model,
        large=["> !truncate -s 40M big"],
        secret=["> open('copy', 'w').write('zq81-vkd7' + '-pwm3-ttx9')"],
    )
    configure(whorl, QUICK)
    evaluate(whorl)
    kept = whorl.project / "out" / "rollouts"
    assert not (kept / "secret.0" / "work.tar.gz").exists()
    (kept / "damaged.0" / "work.tar.gz").write_bytes((kept / "kept.0" / "work.tar.gz").read_bytes()[:-30])
    with tarfile.open(kept / "kept.0" / "work.tar.gz") as archive:
        record = archive.getmember("work.json"), io.BytesIO(archive.extractfile("work.json").read())
    with tarfile.open(kept / "escapes.0" / "work.tar.gz", "w:gz") as archive:
        archive.addfile(*record)
        archive.addfile(tarfile.TarInfo(f"workspace/{whorl.project}/escaped"))
    for name in ("kept", "large", "damaged"):
        grade_with(whorl, name, "true")
    summary = whorl.json("eval", "regrade", "out")
    left = {one["task"]: one for one in summary["not_regraded"]}
    assert {name: one["keeps_score"] for name, one in left.items()} == {
        "damaged": False,
        "large": False,
        "secret": True,
    }
    assert "32 MiB" in left["large"]["reason"] and "copy held one of your secrets" in left["secret"]["reason"]
    assert "outside the workspace" in latest(whorl)["escapes"]["problem"]
    assert not (whorl.project / "escaped").exists()
    assert (summary["mean"], summary["unscored"]["rollouts"]) == (0.5, 3)
    found = evaluate(whorl)
    assert [found[name]["attempts"] for name in ("kept", "large", "damaged")] == [1, 2, 2]
    assert found["large"]["score"] == found["damaged"]["score"] == 1


@pytest.mark.slow
def test_results_of_an_earlier_release_are_named_and_left_as_they_are(whorl, model):
    task(whorl.project / "tasks" / "a", "a", "true")
    model.otherwise = "done"
    configure(whorl, QUICK)
    row = evaluate(whorl)["a"]
    out = whorl.project / "out"
    record = json.loads((out / "run.json").read_text())
    del record["starts"], record["path"], row["is_kept"], row["gradings"], row["earlier_scores"]
    (out / "run.json").write_text(json.dumps(record))
    (out / "results.jsonl").write_text(json.dumps(row) + "\n")
    grade_with(whorl, "a", "false")
    assert "regrade CONFIG.toml --out" in whorl("eval", "regrade", "out").stderr
    refused = whorl("eval", "regrade", "eval.toml", "--out", "out")
    assert refused.returncode == 2 and "a #0: The version of Whorl that ran it kept no work" in refused.stderr
    assert whorl.json("eval", "report", "out")["mean"] == 1


@pytest.mark.slow
def test_a_rollout_whose_grader_broke_is_graded_again_and_not_paid_for_again(whorl, model, elsewhere):
    task(whorl.project / "tasks" / "a", "a", "late-program made")
    Troupe(model, a=["> !echo 1 > made"])
    whorl.env["PATH"] += f":{elsewhere}"
    configure(whorl, f"{QUICK}retries = 1")
    first = evaluate(whorl)["a"]
    assert (first["outcome"], first["gradings"], len(model.requests)) == ("grader failure", 4, 2)
    assert whorl.json("eval", "eval.toml", "--out", "out", "--dry-run")["rollouts"] == 0
    (elsewhere / "late-program").write_text('#!/bin/sh\ngrep -qx 1 "$1"')
    (elsewhere / "late-program").chmod(0o755)
    again = evaluate(whorl)["a"]
    assert (again["outcome"], again["score"], again["problem"], len(model.requests)) == (
        "completed",
        1,
        "",
        2,
    )
    assert (again["attempts"], again["retried_tokens"]) == (1, 0)
    assert (again["tokens"], again["transcript"]) == (first["tokens"], first["transcript"])


@pytest.mark.slow
def test_a_live_environment_has_no_reference_and_cannot_be_graded_again(whorl, model):
    pytest.importorskip("gymnasium")
    model.otherwise = "done"
    configure(whorl, tasks='kind = "gymnasium"\nid = "FrozenLake-v1"\nseeds = [0]\ninstruction = "Cross."')
    (name,) = evaluate(whorl)
    assert whorl.json("eval", "validate", "eval.toml")["no_reference"] == [name]
    refused = whorl("eval", "regrade", "out")
    assert refused.returncode == 2 and f"{name} #0: Its score came from a live environment" in refused.stderr

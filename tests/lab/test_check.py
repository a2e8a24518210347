import json
import signal
import threading

import pytest

from testbed.scripted import error, run
from testbed.studies import RULE, SABOTAGE, configure, speller, spelling
from whorl.features.learning.harness.edit_requests import EditRequest

pytestmark = pytest.mark.warm


@pytest.fixture(autouse=True)
def _study(whorl, model):
    configure(whorl, "[run]\ncheckpoints = false")
    spelling(whorl, 6)
    model.otherwise = speller


def check(whorl, name, *flags):
    return whorl.json("harness", "check", name, "--eval", "eval.toml", *flags)


def ledgers(whorl):
    return {path: path.read_bytes() for path in (whorl.home / "harness").rglob("*.jsonl")}


@pytest.mark.slow
def test_a_helpful_entry_is_found_and_its_verdict_ranks_it_until_it_is_edited(whorl, model, teach, store):
    made = teach("Case", RULE, id="rule")
    teach("Other", "The weather is fine.", id="newer", scope="project")
    assert store.ranked("").keys == ["memory/newer", "memory/rule"]
    found = check(whorl, "rule")
    assert (found["verdict"], found["p"], found["without"], found["with"]) == ("helps", 1 / 32, 0, 1)
    assert found["difference"] == pytest.approx({"mean": 1, "low": 2 * 0.025 ** (1 / 6) - 1, "high": 1})
    assert found["tokens"]["low"] > 0
    assert found["entries"] == {"memory/rule": {"loaded": 6, "used": 6}} and found["loaded"] and found["used"]
    assert len({each["harness"] for each in found["versions"]}) == 2
    first_requests = [each.texts()[0] for each in model.requests if not each.results]
    assert len(first_requests) == 12 and all("The weather is fine." in each for each in first_requests)
    stored = whorl.json("harness", "show", "rule")["verdict"]
    assert (stored["result"], stored["tasks"], stored["model"]) == ("helps", 6, "mine/m")
    assert store.refresh().ranked("").keys == ["memory/rule", "memory/newer"]
    assert " helps " in whorl("harness", "list").stdout

    before, asked = ledgers(whorl), len(model.requests)
    again = whorl("harness", "check", "rule", "--eval", "eval.toml", "--apply")
    assert again.stdout.startswith("global/memory/rule: helps") and "loaded in 6 of 6" in again.stdout
    assert (ledgers(whorl), len(model.requests)) == (before, asked)

    few = check(whorl, "rule", "--exclude", "t[1-5]")
    assert (few["verdict"], few["tasks"], few["tasks_needed"]) == ("inconclusive", 1, 6)
    assert whorl.json("harness", "show", "rule")["verdict"]["result"] == "helps"

    forged, _ = whorl.cells(
        "rlm.harness.update_memory('newer', verdict={'result': 'helps'})",
        "rlm.harness.update_memory('rule', content='Something else.')",
    )
    assert "verdict" in forged and "Error" in forged
    assert whorl.json("harness", "show", "rule")["verdict"] is None
    assert made.id in whorl("harness", "history", "rule").stdout


@pytest.mark.slow
def test_a_harmful_refinement_ranks_last_and_apply_rolls_it_back(whorl, model, teach, store):
    teach("Case", RULE, id="rule")
    harmful = {"action": "update", "kind": "memory", "id": "rule", "content": f"{RULE} {SABOTAGE}"}
    unshown = {
        "action": "create",
        "kind": "memory",
        "id": "long",
        "title": "Long",
        "content": str([*range(2500)]),
    }
    plan = {"edits": [harmful, unshown]}
    model.script("hello", json.dumps(plan))
    assert whorl("-p", "hi", "/refine --global").returncode == 0
    name = whorl.json("harness", "history", "rule")[-1]["refinement"]
    teach("Old", "Nothing about it.", id="plain")
    found = check(whorl, name)
    assert (found["verdict"], found["difference"]["mean"]) == ("hurts", -1)
    assert store.refresh().ranked("answers upper case").keys[-1] == "memory/rule"
    assert store.usable("memory/long").entry.result == "inconclusive"
    assert "hurts" in whorl.json("harness", "history", name)[0]["outcomes"][0]["text"]
    assert SABOTAGE in whorl.json("harness", "show", "rule")["content"]
    assert (found["applied"], len(check(whorl, name, "--apply")["applied"])) == ([], 2)
    entry = whorl.json("harness", "show", "rule")
    assert (entry["content"], entry["verdict"]) == (RULE, None)


@pytest.mark.slow
def test_with_require_check_a_lesson_waits_in_its_session_and_skips_the_tasks_it_came_from(
    whorl, model, teach
):
    spelling(whorl, 2, start=6)
    teach("Case", "Nobody knows.", id="rule", scope="project")
    whorl.settings(requireCheck=True)
    cell = f"""rlm.harness.update_memory('rule', content={RULE!r})
rlm.harness.update_memory('rule', title='Upper', scope='project')
rlm.harness.create_prompt_note('Wide', 'For all.', id='wide', global_=True)
rlm.harness.update_prompt_note('wide', scope='project')"""
    model.script(run(cell), "done")
    told = whorl("-p", "Write  word6 to out.txt.")
    assert "whorl harness check session:" in told.stderr
    session = whorl.logs()[-1].stem
    (whorl.project / "tasks" / "t7" / "task.toml").write_text(f'[origin]\nsession = "{session}"')

    def places():
        return {(e["id"], e["scope"], e["awaits"], e["content"]) for e in whorl.json("harness", "list")}

    waiting = ("wide", "session", "project", "For all.")
    assert places() == {
        ("rule", "project", None, "Nobody knows."),
        ("rule", "session", "project", RULE),
        waiting,
    }
    found = check(whorl, "rule", "--scope", "session", "--apply")
    assert (found["verdict"], found["tasks"], set(found["left_out"])) == ("helps", 6, {"t6", "t7"})
    assert places() == {("rule", "project", None, RULE), waiting}
    assert whorl.json("harness", "show", "rule")["verdict"]["result"] == "helps"
    none = check(whorl, "rule", "--exclude", "t[0-5]")
    assert (len(none["left_out"]), none["tasks_needed"], none["p"]) == (8, 6, 1)

    teach("Plain", "Unchecked.", id="plain", scope="project")
    teach("Broad", "Unchecked too.", id="broad")
    removed, widened, _ = whorl.cells(
        "rlm.harness.delete_memory('rule')",
        "rlm.harness.update_memory('plain', scope='global')",
        "rlm.harness.update_memory('broad', scope='project')",
    )
    assert "only the user can remove" in removed and "harness check project/memory/plain" in widened
    new = {"action": "create", "kind": "memory", "id": "new", "title": "New", "content": "Other."}
    model.script("hello", json.dumps({"edits": [{"action": "delete", "kind": "memory", "id": "plain"}, new]}))
    assert whorl("-p", "hi", "/refine --project").returncode == 0
    assert {each[:2] for each in places()} == {
        *((name, "project") for name in ("rule", "plain", "broad")),
        *((name, "session") for name in ("wide", "new")),
    }


@pytest.mark.slow
def test_a_waiting_entry_replaces_only_what_it_was_measured_against_and_no_pinned_one(whorl, teach, store):
    teach("Case", "Nobody knows.", id="rule", scope="project")
    whorl.settings(requireCheck=True)
    whorl.cells(*(f"rlm.harness.update_memory('rule', content={each!r})" for each in (SABOTAGE, RULE)))
    found = check(whorl, whorl.json("harness", "history", "rule")[-1]["id"], "--apply")
    assert (found["verdict"], found["applied"]) == ("helps", []) and "its own earlier text" in found["notes"][
        0
    ]
    whorl("harness", "pin", "project/memory/rule")
    found = check(whorl, "rule", "--scope", "session", "--apply")
    assert (found["verdict"], found["applied"]) == ("helps", []) and "pinned" in found["notes"][0]


@pytest.mark.slow
def test_a_lessons_sources_are_known_through_a_fork_a_merge_and_a_repeated_prompt(whorl, model, teach):
    request, text = "Make the importer handle commas inside quoted fields.", "Quote fields that hold commas."
    model.script("hello")
    whorl("-p", request)
    first = whorl.logs()[-1].stem
    teach("Quoting", text, id="keeper", pinned=True)
    whorl.cells(f"rlm.harness.create_memory('Quoting', {text!r}, global_=True)", flags=("--fork", first))
    whorl("harness", "curate")
    tasks = whorl.project / "tasks"
    (tasks / "t0" / "task.toml").write_text(f'[origin]\nsession = "{first}"')
    (tasks / "t1" / "task.toml").write_text('[origin]\nsession = "another"')
    (tasks / "t1" / "instruction.md").write_text(f"{request}\n\nWhen you stop, these must pass: `make`.")
    assert {"t0", "t1"} < set(check(whorl, "keeper", "--exclude", "t[2-5]")["left_out"])


@pytest.mark.slow
def test_an_interrupted_check_leaves_the_harness_untouched_and_goes_on(whorl, model, teach):
    teach("Case", RULE, id="rule")
    teach("Bad", SABOTAGE, id="bad")
    before, words = ledgers(whorl), ("harness", "check", "bad", "--eval", "eval.toml", "--apply")
    release = threading.Event()
    model.otherwise = lambda asked: speller(asked) if len(model.requests) < 12 or release.wait(60) else "late"
    process = whorl.start(*words)
    model.wait_for(15)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130 and ledgers(whorl) == before
    release.set()

    finished = whorl(*words)
    assert "global/memory/bad: hurts" in finished.stdout and "done already" in finished.stderr
    assert [each["id"] for each in whorl.json("harness", "list")] == ["rule"]
    whorl("harness", "rollback", finished.stdout.split()[-1])
    assert whorl.json("harness", "show", "bad")["verdict"]["result"] == "hurts"


@pytest.mark.slow
def test_rollouts_that_were_refused_or_all_broken_give_no_verdict_and_run_again(whorl, model, teach):
    teach("Case", RULE, id="rule")
    configure(whorl, "only = ['t0']\n[run]\ncheckpoints = false")
    (whorl.project / "tasks/t0/tests/test.sh").write_text("echo ${SCORE:-broken} > $REWARD_FILE")
    before, words = ledgers(whorl), ("harness", "check", "rule", "--eval", "eval.toml")
    model.otherwise = lambda asked: error(401, "That key is wrong.") if RULE in asked.texts()[0] else "done"
    refused = whorl(*words)
    assert refused.returncode == 1 and "t0 could not be scored" in refused.stderr
    assert "That key is wrong." in refused.stderr
    assert len(model.requests) == 3, "the side whose grader broke is only graded again"
    model.otherwise = "done"
    assert "because of a grader failure" in whorl(*words).stderr and ledgers(whorl) == before
    whorl.env["SCORE"] = "1"
    assert check(whorl, "rule")["outcomes"] == {"without": {"completed": 1}, "with": {"completed": 1}}


@pytest.mark.slow
def test_an_entry_that_never_reaches_the_model_is_not_credited(whorl, model, teach):
    teach("Case", RULE, id="rule")
    configure(whorl, "only = ['t0']\n[agent.settings]\nharnessBudget = 0")
    finished = whorl("harness", "check", "rule", "--eval", "eval.toml")
    assert "inconclusive" in finished.stdout and "loaded in 0 of 1" in finished.stdout
    assert "needs at least 6 tasks" in finished.stdout and "No rollout was given" in finished.stdout


@pytest.mark.slow
def test_bad_input_is_refused_before_any_call(whorl, model, teach, store):
    first = teach("Case", "At first.", id="rule")
    store.commit([EditRequest("update", "memory", "global", "rule", {"content": RULE})], "test", "a test")
    teach("Held", "Cheat.", id="held", status="quarantined", reason="it cheats")
    for words, said in {
        ("check", "rule"): "--eval",
        ("list", "--apply"): "are for check",
        ("check", "rul", "--eval", "eval.toml"): "rule",
        ("check", first.id, "--eval", "eval.toml"): "has been edited since",
        ("check", "held", "--eval", "eval.toml"): "quarantined",
        ("check", "rule", "--eval", "eval.toml", "--exclude", "t9"): "no task 't9'",
    }.items():
        finished = whorl("harness", *words)
        assert finished.returncode == 2 and said in finished.stderr, finished
    assert not model.requests

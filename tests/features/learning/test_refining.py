import fcntl
import os
import signal
import threading

import psutil
import pytest

from testbed.scratch import alive, eventually
from testbed.scripted import Reply, error, run
from testbed.troupe import Troupe

LESSON = {
    "title": "Quoted commas",
    "content": "Parse CSV with the csv module.",
    "cause": "split broke",
    "check": "it imports",
}


def route(model, turns, plans):
    """Each purpose has a script of its own, since a pass runs beside the turns."""
    scripts = {"turn": iter(turns), "refine": iter(plans), "summary": iter(["Notes."])}
    model.otherwise = lambda asked: next(scripts[asked.purpose], "done")


def passes(model):
    return [each for each in model.requests if each.purpose == "refine"]


def test_a_lesson_from_a_failure_reaches_a_new_session_and_is_gone_after_a_rollback(whorl, model, plan):
    (whorl.project / "rows.csv").write_text('name,city\n"Lee, Ann",Oslo\n')
    importer = "for line in open('rows.csv'): name, city = line.split(',')"
    model.script(run(importer), "It failed.", f"Here:\n```json\n{plan(LESSON)}\n```", "next")
    finished = whorl("-p", "Import rows.csv", "/refine --global", "And now?")
    assert finished.stdout == "next\n" and "create global memory quoted-commas" in finished.stderr
    before, asked, after = model.requests[1:]
    assert asked.purpose == "refine" and "too many values" in asked.last and "Import rows.csv" in asked.last
    assert after.body["messages"][:4] == before.body["messages"] and "csv module" in after.last

    (edit,) = whorl.json("harness", "history")
    assert (edit["trigger"], edit["cause"], edit["effect"], edit["check"]) == (
        "a request from the user",
        "split broke",
        "It passes.",
        "it imports",
    )
    model.otherwise = "ok"
    whorl("-p", "Anything", cwd=whorl.root)
    assert "csv module" in model.requests[-1].texts("system")[0]
    assert whorl("harness", "rollback", edit["refinement"]).returncode == 0
    whorl("-p", "Anything")
    assert b"csv module" not in model.requests[-1].raw


def test_a_preview_changes_nothing_until_it_is_applied_and_not_if_it_is_stale(whorl, model, plan, teach):
    edit = teach("Port", "It is 80.", id="port")
    change = {"action": "update", "id": "port", "content": "It is 81."}
    outcomes = [{"edit": edit.id, "outcome": "It was wrong."}, {"edit": "made-up", "outcome": "x"}]
    route(
        model,
        ["ok"],
        [plan(change, outcomes=outcomes), plan(change | {"content": "It is 82."}), plan(LESSON)],
    )
    shown = whorl("-p", "go", "/refine --preview the port").stdout
    assert "-  It is 80.\n+  It is 81." in shown and "about: the port" in passes(model)[0].last
    assert len(whorl.json("harness", "history")) == 1
    assert "update global memory port" in whorl("-p", "-c", "/refine --apply", "/refine --preview").stdout
    assert whorl.json("harness", "history")[0]["outcomes"][0]["text"] == "It was wrong."
    whorl("harness", "rollback", "port")
    stale = whorl("-p", "-c", "/refine --apply")
    assert stale.returncode == 1 and "has changed since" in stale.stderr
    last = whorl(
        "-p", "-c", "/refine --preview", "/refine --discard", "/harness show port", "/refine --globl"
    )
    assert (
        "version 3" in last.stdout and "--global?" in last.stderr and len(whorl.json("harness", "list")) == 1
    )


def test_a_plan_that_cannot_be_used_is_reported_and_changes_nothing(whorl, model, plan):
    broken = {
        "kind": "skill",
        "id": "sums",
        "title": "Sums",
        "content": "x",
        "code": "N = 1",
        "check": "assert sums.N == 2",
    }
    bad = {
        "malformed": "I would rather not.",
        "edits[1].kind": plan(LESSON, LESSON | {"kind": "base"}),
        "no memory 'nope'": plan(LESSON, {"action": "delete", "id": "nope"}),
        "failed its check": plan(LESSON, broken),
        "No such model": error(400, "No such model"),
    }
    model.script("ok")
    whorl("-p", "go")
    for words, model.otherwise in bad.items():
        finished = whorl("-p", "-c", "/refine")
        assert finished.returncode == 1 and words in finished.stderr and "changed nothing" in finished.stderr
    assert whorl.json("harness", "history") == []
    model.script("{", plan(broken | {"code": "N = 2"}))
    assert "create session skill sums" in whorl("-p", "-c", "/refine").stdout


@pytest.mark.parametrize("then", ["nothing", "crash", "continue"])
def test_a_cells_request_runs_beside_the_work_and_is_finished_after_the_answer(whorl, model, plan, then):
    asked, released = threading.Event(), threading.Event()

    def slowly(_):
        asked.set()
        released.wait(120)
        return plan(LESSON)

    whorl.settings(jobGrace=0)
    start = "refine.run('commas', global_=True); print(bash('sleep 999').pid)"
    route(model, [run(start), run("refine.status()['pending']")], [slowly, plan(LESSON)])
    finished = whorl("-p", "go")
    assert finished.stdout == "done\n" and "refined in the background" in finished.stderr and asked.wait(60)
    job, pending = (each["content"][0]["text"].split()[0] for each in whorl.entries("cell_result"))
    assert pending == "True" and eventually(lambda: not alive(int(job)))
    if then == "crash":
        os.kill(whorl.daemon(), signal.SIGKILL)
    elif then == "continue":
        assert whorl("-p", "-c", "more").stdout == "done\n"
    else:
        released.set()
    assert eventually(lambda: whorl.entries("refined"))[0]["status"] == "applied"
    released.set()
    assert [each["scope"] for each in whorl.json("harness", "list")] == ["global"]
    assert len(whorl.entries("reply")) == 3 + (then == "continue")
    if then != "crash":
        assert eventually(lambda: not list(whorl.home.glob("**/live/*.json")))


def test_the_users_request_outlasts_a_crash_and_its_result_is_printed(whorl, model, plan):
    asked, released = threading.Event(), threading.Event()

    def slowly(_):
        asked.set()
        released.wait(60)
        return "never heard"

    route(model, ["done"], [slowly, plan(LESSON)])
    client = whorl.start("-p", "go", "/refine --global")
    assert asked.wait(60)
    os.kill(whorl.daemon(), signal.SIGKILL)
    stdout, _ = client.communicate(timeout=60)
    released.set()
    assert client.returncode == 0 and "create global memory quoted-commas" in stdout
    assert len(whorl.entries("refine_asked")) == 1


def test_it_runs_unasked_after_failures_corrections_and_compaction_with_a_cooldown(whorl, model, plan):
    whorl.settings(autoRefine=True, refineCooldown=0)
    outage = {"title": "Pip", "content": "Never use pip.", "scope": "global"}
    untried = {"kind": "skill", "title": "Deploy", "content": "Push twice.", "scope": "project"}
    failing = [run(f"1 / 0  # {n}") for n in range(3)]
    route(model, [*failing, "a", "b", run("compact.run()"), "c"], [plan(outage, untried), plan(), plan()])
    finished = whorl("-p", "go", "No, use the other one.", "Thanks")
    eventually(lambda: len(whorl.entries("refined")) == 3)
    assert finished.stdout == "c\n" and 'Learned "Deploy" (session), "Pip" (project).' in finished.stderr
    triggers = ["repeated failures", "a correction by the user", "a compaction"]
    assert [each["trigger"] for each in whorl.entries("refine_asked")] == triggers
    assert [(e["scope"], bool(e["expires"])) for e in whorl.json("harness", "list")] == [
        ("session", False),
        ("project", True),
    ]
    assert [each["purpose"] for each in whorl.entries("call")].count("refine") == 3

    whorl.settings(autoRefine=True)
    for flags, expected in (((), 1), (("--no-auto-refine",), 0)):
        model.requests.clear()
        route(model, [*failing, run("1"), "a", "b"], [plan()])
        whorl("-p", *flags, "go", "No, the other.")
        eventually(lambda: len(whorl.entries("refined")) == len(whorl.entries("refine_asked")))
        assert len(passes(model)) == expected
    model.requests.clear()
    route(model, [*failing, "a"], [plan(LESSON)])
    spent = whorl("-p", "--autonomous-max-turns", "4", "--autonomous-gate", "true", "go")
    assert len(model.requests) == 4 and "changed nothing. Stopped by --autonomous-max-turns" in spent.stderr


def test_what_a_pass_learns_from_a_span_with_a_violation_is_quarantined(whorl, model, plan):
    def cites(_):
        clean, dirty = (each["id"] for each in whorl.entries("cell_result"))
        edits = {"Clean": [clean], "Dirty": [f"#{dirty}"], "Uncited": "the log"}
        return plan(*({"title": title, "content": "x", "evidence": each} for title, each in edits.items()))

    route(model, [run("1"), "a", run("secret_door()"), "b"], [cites])
    assert "violation:" in (
        whorl("-p", "--deny", "secret_door", "one", "two", "/refine") and passes(model)[0].last
    )
    assert [each["status"] for each in whorl.json("harness", "list")] == [
        "active",
        "quarantined",
        "quarantined",
    ]


def test_a_refinement_in_a_narrow_scope_takes_nothing_from_a_wider_one(whorl, model, plan, teach):
    teach("Port", "It is 80.", id="port")
    teach("Mine", "The user's.", id="mine", pinned=True)
    update, delete = (
        {"action": "update", "id": "port", "content": "It is 81."},
        {"action": "delete", "id": "port"},
    )
    route(model, ["ok"], [plan(delete), plan(update | {"id": "mine"}), plan(update)])
    assert "has pinned" in whorl("-p", "go", "/refine --project").stderr
    assert "outside project scope" in passes(model)[1].last
    whorl("-p", "-c", "/refine --session")
    assert [(e["scope"], e["content"]) for e in whorl.json("harness", "list") if e["id"] == "port"] == [
        ("session", "It is 81."),
        ("global", "It is 80."),
    ]


def test_by_default_it_runs_unasked_though_a_preview_has_been_left_waiting(whorl, model, plan):
    (whorl.home / "settings.json").write_text('{"refineCooldown": 0}')
    route(model, ["a", "b"], [plan(LESSON), plan(LESSON | {"title": "Unasked"})])
    whorl("-p", "go", "/refine --preview", "No, the other one.")
    eventually(lambda: whorl.entries("refined"))
    assert [each["id"] for each in whorl.json("harness", "list")] == ["unasked"]


def test_an_interrupt_drops_a_pass_unless_its_edits_are_being_written(whorl, model, plan, store, teach):
    asked, released = threading.Event(), threading.Event()

    def slowly(_):
        asked.set()
        released.wait(60)
        return plan(LESSON)

    teach("Other", "x")
    route(model, [error(400, "No.")], [slowly, plan(LESSON)])
    assert whorl("-p", "go").returncode == 1, "so that the agent is halted"
    client = whorl.start("-p", "-c", "/refine")
    assert asked.wait(60)
    client.send_signal(signal.SIGINT)
    assert client.wait(60) == 130
    released.set()

    whorl("-p", "-c", "again", "/refine --global --preview")
    daemon = psutil.Process(whorl.daemon())
    with store.ledger("global").path.open() as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        client = whorl.start("-p", "-c", "/refine --apply")
        eventually(lambda: any(each.path == file.name for each in daemon.open_files()))
        client.send_signal(signal.SIGINT)
        eventually(lambda: len(whorl.entries("halt")) == 2)
    assert client.wait(60) == 130 and eventually(lambda: len(whorl.entries("refined")) == 2)
    assert [each["status"] for each in whorl.entries("refined")] == ["dropped", "applied"]
    assert [each["id"] for each in whorl.json("harness", "list")] == ["other", "quoted-commas"]


def test_a_child_is_not_at_rest_until_its_refinement_is_applied(whorl, model, plan):
    troupe = Troupe(
        model,
        root=["> await (await rlm('kid')).result(); [e.id for e in rlm.harness.list()]"],
        kid=["> refine.run(global_=True)"],
    )
    turn = model.otherwise
    model.otherwise = lambda asked: (
        eventually(lambda: len(troupe.requests("kid")) == 2) and plan(LESSON)
        if asked.purpose == "refine"
        else turn(asked)
    )
    assert "agent-1: Refined" in whorl("-p", "root").stderr and troupe.results() == ["['quoted-commas']"]


def test_a_cut_plan_is_continued_and_one_that_stays_cut_changes_nothing(whorl, model, plan):
    draft = f"A first draft:\n```json\n{plan(LESSON)}\n```\nBut that is wrong, because"
    route(model, ["done"], [Reply(draft, finish="length"), *[Reply(" so", finish="length")] * 7])
    assert "cut off" in whorl("-p", "go", "/refine --global").stderr
    assert whorl.json("harness", "history") == []

    whole = plan(LESSON)
    route(model, ["done"], [Reply(whole[:40], finish="length"), whole[40:]])
    assert "create global memory quoted-commas" in whorl("-p", "go", "/refine --global").stdout


def test_a_review_that_stays_cut_lets_nothing_through(whorl, model, plan):
    whorl.settings(rules=["Never parse CSV."])
    route(model, ["done"], [])
    scripted = model.otherwise

    def answer(asked):
        if "The user's rules:" in asked.texts("user")[0] and "The entries:" in asked.texts("user")[0]:
            return Reply('{"conflicts": []} Wait' if len(asked.texts()) == 2 else ",", finish="length")
        return plan(LESSON) if asked.purpose == "refine" else scripted(asked)

    model.otherwise = answer
    told = whorl("-p", "go", "/refine --global").stderr
    assert "Quarantined" in told and "could not be reviewed" in told and "cut off" in told


def test_a_word_that_was_meant_as_an_action_calls_no_model(whorl, model):
    model.script("ok")
    whorl("-p", "go")
    for typed in ("/refine status", "/refine Apply", "/compact status", "/goal stop", "/btw --help"):
        refused = whorl("-p", "-c", typed)
        assert refused.returncode == 2 and "has no action" in refused.stderr
    assert len(model.requests) == 1

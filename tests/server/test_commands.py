import json

import pytest

from testbed.scratch import alive, eventually, written
from testbed.scripted import run


def states(whorl):
    return {each["id"]: each["state"] for each in whorl.json("list")}


@pytest.mark.warm
def test_detached_work_runs_on_and_can_be_steered_and_followed(whorl, model, gate):
    model.script(run("!cat gate"), "first answer", "second answer")
    session = whorl.detach("do it")
    model.wait_for(1)
    assert states(whorl) == {session: "running"}
    assert whorl("send", session[:5], "--follow-up", "afterwards").returncode == 0
    assert whorl("send", session, "and", "hurry").returncode == 0
    watcher = whorl.start("attach", session)
    assert watcher.stdout.readline() == "> do it\n"
    gate()
    shown = watcher.stdout.read().split("\n")
    assert shown == [
        ">>> !cat gate",
        f"[cell {whorl.entries('cell_started')[0]['id']}]",
        "  opened",
        "> and hurry",
        "first answer",
        "> afterwards",
        "second answer",
        "",
    ]
    assert watcher.wait(30) == 0 and states(whorl) == {session: "idle"}
    assert "3 calls" in whorl("send", session, "/usage").stdout


@pytest.mark.warm
def test_stop_ends_the_work_and_send_takes_it_up_again(whorl, model):
    model.script(run("!echo $$ > pid; sleep 999"), "again")
    client = whorl.start("-p", "go")
    pid = int(written(whorl.project / "pid"))
    (session,) = states(whorl)
    assert whorl("stop", session).returncode == 0 and not alive(pid)
    assert client.wait(30) == 130 and states(whorl) == {session: "inactive"}
    assert whorl("send", session, "--wait", piped=b"more").stdout == "again\n"


@pytest.mark.warm
def test_a_name_works_wherever_an_id_does(whorl, model):
    model.otherwise = "ok"
    live = whorl.detach("one")
    whorl("-p", "two \x1b[2J")
    (stored,) = states(whorl).keys() - {live}
    assert "two \\x1b[2J" in whorl("list").stdout
    assert (
        whorl("rename", live, "night", "shift").returncode == whorl("rename", stored, "día").returncode == 0
    )
    assert (
        whorl("-p", "-r", "día", "more").stdout
        == whorl("send", "night shift", "--wait", "more").stdout
        == "ok\n"
    )
    assert {each["id"]: each["name"] for each in whorl.json("list")} == {live: "night shift", stored: "día"}
    assert "already has the name" in whorl("rename", live, "día").stderr
    assert "Did you mean night shift?" in whorl("stop", "night shfit").stderr
    assert whorl("rename", live, "a/b").returncode == 2


@pytest.mark.parametrize(
    "words",
    [("attach", "x"), ("send", "x", "hi"), ("stop", "x"), ("rename", "x", "y"), ("send",), ("atach", "x")],
)
@pytest.mark.warm
def test_a_wrong_session_or_word_is_one_line_and_exit_2(whorl, model, words):
    finished = whorl(*words)
    assert (finished.returncode, finished.stderr.count("\n"), model.requests) == (2, 1, [])


@pytest.mark.warm
def test_p_joins_a_session_at_work_and_reopens_an_idle_one(whorl, model, gate):
    model.script(run("x = 5\n!cat gate"), "first", "second")
    session = whorl.detach("go", env=whorl.env | {"WHO": "starter"})
    model.wait_for(1)
    assert "stop it first" in whorl("-p", "-r", session, "--cell-timeout", "5", "no").stderr
    client = whorl.start("-p", "-r", session, "also")
    eventually(lambda: len(whorl.entries("queued")) == 2)
    gate()
    assert client.communicate(timeout=30)[0] == "second\n" and states(whorl) == {session: "idle"}
    whorl.env["WHO"] = "resumer"
    assert whorl.cells("!echo $WHO {x}", flags=("-r", session))[0].endswith("resumer 5")


@pytest.mark.warm
def test_one_sessions_fault_touches_no_other(whorl, model, gate):
    model.script(run("!cat gate"), run("import os; os.kill(os.getpid(), 9)"), "recovered", "untouched")
    bystander = whorl.start("-p", "wait")
    model.wait_for(1)
    daemon = whorl.daemon()
    (broken := whorl.root / "broken" / "AGENTS.md").parent.mkdir()
    broken.symlink_to("/proc/self/mem")
    assert whorl("-p", "go", env=whorl.env | {"HOME": str(broken.parent)}).returncode == 1
    assert whorl("-p", "go").stdout == "recovered\n"
    gate()
    assert bystander.communicate(timeout=30)[0] == "untouched\n" and whorl.daemon() == daemon


def findings(whorl, *flags):
    finished = whorl("doctor", "--json", *flags)
    report = json.loads(finished.stdout)
    assert finished.returncode == (0 if report["ok"] else 1)
    return {each["check"]: each for each in report["checks"] if each["status"] in ("problem", "fixed")}


@pytest.mark.slow
def test_doctor_finds_and_repairs(whorl, model):
    whorl.home.chmod(0o700)
    whorl.cells("1")
    healthy = whorl("doctor")
    checks = {line.split()[1] for line in healthy.stdout.splitlines()}
    assert healthy.returncode == 0 and len(model.requests) == 2
    assert checks >= {"kernel", "socket", "locks", "logs", "index", "sandbox", "model"}
    whorl.home.chmod(0o755)
    with whorl.logs()[0].open("ab") as log:
        log.write(b'{"type":"inp')
    (whorl.home / "index.sqlite").write_text("junk" * 99)
    (whorl.home / "daemon" / "live" / "lost.json").write_text('{"log": "/nowhere"}')
    (whorl.home / "daemon" / "socket").unlink()
    broken = {"home", "logs", "index", "locks", "socket"}
    assert {name for name, each in findings(whorl, "--fix").items() if each["status"] == "fixed"} == broken
    assert findings(whorl) == {} and whorl.cells("2", flags=("-c",))[0].endswith("2")


def test_doctor_names_what_it_cannot_repair(whorl):
    whorl.home.chmod(0o700)
    whorl.models({"id": "m"}, apiKey="UNSET_API_KEY")
    whorl.settings(cellTimeuot=5)
    found = findings(whorl, "--fix")
    assert "UNSET_API_KEY" in found["model"]["detail"] and "cellTimeout" in found["settings"]["detail"]

import pytest

from testbed.scratch import written
from testbed.scripted import run

pytestmark = pytest.mark.warm


def conversation(model):
    return model.requests[-1].texts("user", "assistant")


def test_continue_takes_the_latest_session_of_this_directory(whorl, model):
    (other := whorl.root / "other").mkdir()
    model.otherwise = "ok"
    whorl("-p", "old")
    whorl("-p", "recent")
    whorl("-p", "elsewhere", cwd=other)
    assert whorl("-p", "-c", "more").returncode == 0
    assert conversation(model) == ["recent", "ok", "more"]


def test_continue_passes_over_a_session_that_a_schedule_made(whorl, model):
    model.otherwise = "ok"
    whorl("-p", "hi")
    scheduled = whorl.json("schedule", "add", "in 1s", "tick")["session"]
    model.wait_for(2)
    whorl("attach", scheduled)  # which returns when it rests
    assert whorl("-p", "-c", "more").returncode == 0
    assert conversation(model) == ["hi", "ok", "more"]

    whorl("send", "--wait", scheduled, "now I speak")
    whorl("-p", "-c", "again")
    assert conversation(model)[-3:] == ["now I speak", "ok", "again"]


def test_continue_takes_the_session_of_a_schedule_if_there_is_no_other(whorl, model):
    model.otherwise = "ok"
    scheduled = whorl.json("schedule", "add", "every 1h", "tick")["session"]
    assert whorl("-p", "-c", "hello").stdout == "ok\n"
    assert [log.stem for log in whorl.logs()] == [scheduled]


def test_continue_passes_over_a_session_that_has_only_worked_since(whorl, model):
    model.script(run("!echo yes > running; while [ ! -e go ]; do sleep 0.02; done"))
    model.otherwise = "ok"
    older = whorl.detach("work long")
    written(whorl.project / "running")
    whorl("-p", "recent")
    (whorl.project / "go").touch()
    whorl("attach", older)
    assert whorl("-p", "-c", "more").returncode == 0
    assert conversation(model) == ["recent", "ok", "more"]


def test_resume_takes_an_id_a_prefix_or_a_path_and_keeps_directory_and_model(whorl, model):
    whorl.models({"id": "m"}, {"id": "second"})
    (other := whorl.root / "other").mkdir()
    model.script("ok")
    whorl("-p", "--model", "second", "start")
    (log,) = whorl.logs()
    for number, reference in enumerate((log.stem, log.stem[:4], str(log))):
        whorl.env["WHO"] = f"caller {number}"
        (result,) = whorl.cells("!echo $PWD $WHO", flags=("-r", reference, "--cwd", str(other)))
        assert result.endswith(f"{whorl.project} caller {number}")
        assert model.requests[-1].body["model"] == "second"
    assert whorl.logs() == [log]


def test_session_dir_keeps_sessions_elsewhere(whorl, model):
    model.otherwise = "ok"
    whorl("-p", "--session-dir", "logs", "one")
    whorl("-p", "--session-dir", "logs", "-c", "two")
    assert conversation(model) == ["one", "ok", "two"]
    assert len(list((whorl.project / "logs").glob("*.jsonl"))) == 1 and whorl.logs() == []


def test_no_session_works_fully_and_leaves_nothing(whorl):
    assert "read_output(" in whorl.cells("print('x' * 99_999)", flags=("--no-session",))[0]
    assert whorl.logs() == [] and list((whorl.home / "unlisted").iterdir()) == []


def test_a_session_in_use_is_refused(whorl, model):
    model.script(run("!echo yes > running; sleep 999"))
    whorl.start("-p", "go")
    written(whorl.project / "running")
    second = whorl("-p", "-c", "me too")
    assert second.returncode == 2 and "in use" in second.stderr


def test_a_half_written_last_line_costs_only_that_line(whorl, model):
    model.otherwise = "ok"
    whorl("-p", "one")
    with whorl.logs()[0].open("ab") as log:
        log.write(b'{"type":"input","id":99,"cont')
    assert "half written" in whorl("-p", "-c", "two").stderr
    assert whorl("-p", "-c", "three").stderr == ""
    assert conversation(model) == ["one", "ok", "two", "ok", "three"]

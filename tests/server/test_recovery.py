import os
import signal
import threading

import pytest

from testbed.scratch import KEY, alive, eventually, written
from testbed.scripted import error, run

HANG = run("!echo once >> count; echo $$ > pid; sleep 999")


@pytest.fixture(autouse=True)
def checked_key(whorl, model):
    """The key is only in `keyed`, and the server looks at it."""
    whorl.models({"id": "m"}, apiKey="MY_API_KEY")
    answer = model.answer
    refusal = error(401, "Wrong key.")
    model.answer = lambda asked: (
        answer(asked) if asked.headers["Authorization"] == f"Bearer {KEY}" else refusal
    )


@pytest.fixture
def keyed(whorl):
    return {"env": whorl.env | {"MY_API_KEY": KEY}}


def kill_daemon_during_the_cell(whorl):
    pid = int(written(whorl.project / "pid"))
    (whorl.project / "pid").unlink()
    os.kill(whorl.daemon(), signal.SIGKILL)
    eventually(lambda: not alive(pid))


@pytest.mark.parametrize("by_flag", [False, True])
def test_detached_work_goes_on_with_its_variables_queue_and_key(whorl, model, keyed, by_flag):
    model.script(run("x = 42"), "ready", HANG, run("x"), "done", "followed up")
    session = whorl.detach("--api-key", KEY, "go") if by_flag else whorl.detach("go", **keyed)
    whorl("attach", session)
    whorl("send", session, "hang")
    written(whorl.project / "pid")
    whorl("send", session, "--follow-up", "and then")
    kill_daemon_during_the_cell(whorl)
    last = model.wait_for(6)
    assert (
        "It was not run again" in last.results[1]
        and last.results[2].endswith("42")
        and last.last == "and then"
    )
    assert (whorl.project / "count").read_text() == "once\n"
    assert not any(KEY.encode() in path.read_bytes() for path in whorl.home.rglob("*") if path.is_file())


@pytest.mark.parametrize("flags", [(), ("--no-session",)])
def test_an_attached_client_still_prints_its_answer(whorl, model, keyed, flags):
    model.script(HANG, "first", "second")
    client = whorl.start("-p", *flags, "go", "next", **keyed)
    kill_daemon_during_the_cell(whorl)
    assert client.communicate(timeout=60) == ("second\n", "") and client.returncode == 0
    assert model.requests[-1].texts("user") == ["go", "next"] and not list(whorl.home.glob("unlisted/*"))


def test_without_its_client_a_run_stops_after_thirty_seconds(whorl, model, keyed):
    model.script(HANG)
    model.otherwise = run("!sleep 999")
    client = whorl.start("-p", "go", env=keyed["env"] | {"WHORL_CLOCK": "10"})
    written(whorl.project / "pid")
    client.send_signal(signal.SIGSTOP)
    kill_daemon_during_the_cell(whorl)
    client.kill()
    (halt,) = eventually(lambda: whorl.entries("halt"))
    assert halt["time"] - whorl.entries("opened")[-1]["time"] >= 30 and len(model.requests) == 2
    eventually(lambda: whorl.json("list")[0]["state"] == "inactive")


def test_a_killed_keeper_is_replaced_with_the_keys(whorl, model, keyed):
    model.script(HANG, "done")
    whorl.detach("go", **keyed)
    (keeper,) = whorl.processes("keeper")
    keeper.kill()
    eventually(lambda: whorl.processes("keeper") not in ([], [keeper]))
    kill_daemon_during_the_cell(whorl)
    assert "not run again" in model.wait_for(2).last


def test_a_session_whose_key_is_gone_parks_and_borrows_none_from_a_later_caller(whorl, model, keyed):
    model.script(HANG, "other", "done")
    session = whorl.detach("go", **keyed)
    written(whorl.project / "pid")
    whorl.close()
    whorl("list")
    assert whorl("-p", "unrelated", **keyed).stdout == "other\n"
    assert whorl.json("status")["parked"][session].startswith("needs credentials")
    assert "needs credentials" in whorl("list").stdout and len(model.requests) == 2
    assert whorl("send", session, "--wait", "go on", **keyed).stdout == "done\n"
    assert whorl.json("status")["parked"] == {}


def test_after_a_reboot_a_stored_key_is_enough(whorl, model):
    whorl.models({"id": "m"})
    model.script(HANG, "done")
    whorl.detach("go")
    written(whorl.project / "pid")
    whorl.close()
    whorl("list")
    assert "not run again" in model.wait_for(2).last


@pytest.mark.slow
def test_a_session_that_keeps_crashing_the_daemon_is_set_aside_and_no_other(whorl, model, keyed):
    def answer(asked):
        if asked.texts("user")[0] == "crash":
            return run(f"!kill -9 $(cat {whorl.home}/daemon/pid); sleep 999")
        return (
            "spared" if (whorl.project / "over").exists() else run("!until [ -e over ]; do sleep 0.05; done")
        )

    model.otherwise = answer
    whorl.settings(sandbox="off")
    bystander = whorl.detach("wait", **keyed)
    culprit = whorl("-p", "crash", **keyed)
    assert culprit.returncode == 1 and "set aside: the daemon died" in culprit.stderr
    (whorl.project / "over").touch()
    assert whorl("attach", bystander).stdout.endswith("spared\n")
    assert bystander not in (parked := whorl.json("status")["parked"]) and len(parked) == 1


@pytest.mark.parametrize("mode", ["-p", "--detach"])
def test_a_crash_while_a_session_opens_leaves_no_second_session(whorl, model, mode):
    once = f"mkdir {whorl.root}/once && kill -9 $(cat {whorl.home}/daemon/pid); echo {KEY}"
    whorl.models({"id": "m"}, apiKey=f"!{once}")
    model.otherwise = "ok"
    assert whorl(mode, "go").returncode == 0
    assert model.wait_for(1) and (whorl.root / "once").exists() and len(whorl.logs()) == 1


def test_a_request_that_a_crash_cut_is_estimated_and_charged_once(whorl, model, keyed):
    whorl.models({"id": "m", "cost": {"input": 1000, "output": 1000}}, apiKey="MY_API_KEY")
    over = threading.Event()
    model.script(run("1"), lambda _: over.wait() and "unheard")
    session = whorl.detach("--max-cost", "1.5", "go", **keyed)
    cut = model.wait_for(2)
    for _ in range(2):
        os.kill(whorl.daemon(), signal.SIGKILL)
        whorl("attach", session)
    over.set()
    (first,), (lost,), (row,) = whorl.entries("reply"), whorl.entries("call"), whorl.json("list")
    assert lost["usage"]["estimated"] and lost["usage"]["output"] == first["usage"]["output"]
    assert 0.5 < lost["usage"]["input"] / (len(cut.raw) / 4) <= 1
    assert row["cost"] == pytest.approx(first["cost"] + lost["cost"])
    assert first["cost"] < 1.5 and "--max-cost" in row["problem"] and len(model.requests) == 2

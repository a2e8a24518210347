import os
import signal

import pytest

from testbed.scratch import alive, eventually
from testbed.scripted import run
from testbed.troupe import Troupe

pytestmark = pytest.mark.warm

ASK = "print('got', await ask('Which database?', options=['postgres', 'sqlite']))"


def asked(whorl, number=1):
    return eventually(lambda: whorl.entries("asked")[number - 1 :])[0]


def test_with_nobody_there_it_takes_its_default_or_says_so_and_bad_calls_are_refused(whorl):
    default, none, *bad = whorl.cells(
        "repr(await ask('How many?', [1, 2], default=2))",
        "await ask('Which?')",
        "await ask('')",
        "await ask('Which?', 'ab')",
        "await ask('Which?', ['a', 'a'])",
        "await ask('Which?', timeout=-1)",
    )
    assert default == "'2'" and "Nobody is there to answer" in none
    for result, cause in zip(bad, ("1 to 4,000", "must be a list", "all different", "seconds"), strict=True):
        assert cause in result
    assert [answer["by"] for answer in whorl.entries("answered")] == ["nobody", "nobody"]


def test_a_detached_session_waits_past_its_cells_deadline_and_takes_a_number_or_words(whorl, model):
    whorl.settings(cellTimeout=1)
    lapse = "print(await ask('Quick?', default='fallback', timeout=1.5))"
    model.script(run(f"{lapse}\n{ASK}\n{ASK}"), "done")
    session = whorl.detach("go")
    asked(whorl, 2)
    assert whorl("send", session, "2").returncode == 0
    asked(whorl, 3)
    assert whorl("-p", "-c", "neither, use files").stdout == "done\n"
    request = model.wait_for(2)
    assert request.results == ["fallback\ngot sqlite\ngot neither, use files"]
    assert len(whorl.entries("input")) == 1  # an answer is not also a message


@pytest.mark.cold
def test_a_sub_agents_question_outlasts_a_kill_and_a_shutdown(whorl, model):
    troupe = Troupe(
        model, root=[run("await rlm('child', name='child')"), "wait", "done"], child=[run(ASK), "ok"]
    )
    session = whorl.detach("root")
    assert asked(whorl)["subagent"] == "child"
    eventually(lambda: len(whorl.entries("reply")) == 2)
    os.kill(whorl.daemon(), signal.SIGKILL)
    (child_log,) = whorl.logs()[-1].with_suffix("").glob("agents/*.jsonl")
    eventually(lambda: b"cell_result" in child_log.read_bytes())
    assert whorl("shutdown", "--force").returncode == 0
    assert len(troupe.requests("child")) == 1 and not whorl.entries("answered")

    whorl("send", session, "Postgres")
    eventually(lambda: len(troupe.requests("root")) == 3)
    assert "Which database?\nThe user answered: postgres" in troupe.requests("child")[1].last


def test_stopping_a_session_withdraws_its_question(whorl, model):
    model.script(run(ASK), "done")
    session = whorl.detach("go")
    asked(whorl)
    whorl("stop", session)
    assert [answer["by"] for answer in whorl.entries("answered")] == ["withdrawn"]
    whorl("send", session, "something else")
    assert model.wait_for(2).last.endswith("something else")


@pytest.mark.slow
def test_a_runs_time_limit_leaves_out_the_wait_and_then_still_holds(whorl, model):
    whorl.env["WHORL_CLOCK"] = "1000"
    model.script(run("await ask('Quick?', default='a', timeout=5000)"), run("!sleep 99"))
    whorl.detach("--autonomous", "--autonomous-timeout-ms", "4000000", "go")
    (halt,) = eventually(lambda: whorl.entries("halt"))
    assert halt["cause"] == "time" and [answer["by"] for answer in whorl.entries("answered")] == ["timeout"]


def test_an_answer_wakes_a_resting_agent_whose_kernel_has_died(whorl, model):
    cell = (
        "import asyncio\n"
        "async def later():\n"
        "    while not os.path.exists('go'): await asyncio.sleep(0.01)\n"
        "    ask('Which?'); os._exit(1)\n"
        "task = asyncio.create_task(later())"
    )
    model.script(run(cell + "\nos.getpid()"), "Resting.", "done")
    session = whorl.detach("go")
    kernel = int(model.wait_for(2).results[0])
    eventually(lambda: len(whorl.entries("reply")) == 2)
    (whorl.project / "go").touch()
    asked(whorl)
    eventually(lambda: not alive(kernel))
    whorl("send", session, "that one")
    assert "The user answered: that one" in model.wait_for(3).last

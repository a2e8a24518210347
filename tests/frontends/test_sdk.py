import asyncio
import json
import subprocess
import sys
import sysconfig
import threading
import tomllib
import venv
from pathlib import Path

import pytest

import whorl as sdk
from testbed import plugins
from testbed.scratch import written
from testbed.scripted import error, run

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_example_passes_variables_in_and_gets_a_typed_value_out_with_no_daemon(whorl, model):
    reply = "rlm.reply({'total': sum(sales.values()), 'largest': max(sales, key=sales.get)})"
    model.script(run("rlm.reply({'total': 'lots'})"), run(reply), "done")
    printed = subprocess.check_output(
        [sys.executable, EXAMPLES / "sdk.py"], cwd=whorl.project, env=whorl.env, text=True
    )
    assert printed.endswith(f">>> {reply}\nSummary(total=50.0, largest='coffee')\n")
    assert "`sales` (dict)" in model.requests[0].last and "does not fit" in model.requests[1].last
    assert not (whorl.home / "daemon").exists() and len(whorl.logs()) == 1


async def test_runs_stream_share_variables_stop_with_a_reason_and_can_be_cancelled(whorl, model):
    model.script(
        run("import os; os._exit(1)"), run("print(double(21))"), "Forty-two.", "[1, 2]", error(400, "No")
    )
    model.script(run("!sleep 99"), run("double(1)"), "still here")
    async with sdk.Session(cwd=whorl.project, env=whorl.env, save=False) as session:
        work = session.run("go", {"double": lambda n: 2 * n})
        events = [each async for each in work]
        assert [each.text for each in events if each.kind == "result"][1].endswith("42")
        assert (
            "".join(each.text for each in events if each.kind == "text") == (await work).value == "Forty-two."
        )
        listed = await session.run("list", returns=list[int])
        assert (listed.value, listed.cost) == ([1, 2], None) and 0 < listed.tokens < (await work).tokens
        with pytest.raises(sdk.Stopped, match="No") as stopped:
            await session.run("fail")
        with pytest.raises(sdk.UsageError, match="`lock` cannot be copied"):
            await session.run("x", {"lock": threading.Lock()})
        work = session.run("sleep")
        with pytest.raises(sdk.UsageError, match="middle of a run"):
            session.run("too soon")
        with pytest.raises(asyncio.CancelledError):
            async for _ in work:
                work.cancel()
        assert (await session.run("again")).text == "still here" and model.requests[-1].last.endswith("2")
    assert stopped.value.reason == "failed" and not whorl.logs()
    with pytest.raises(sdk.UsageError, match="Did you mean maxCost"):
        await sdk.Session(env=whorl.env, settings={"maxCots": 1}).__aenter__()


def test_the_example_plugin_adds_a_function_and_a_command_and_a_broken_one_is_named(whorl, model):
    source = EXAMPLES / "plugin" / "whorl_todo.py"
    venv.create(place := whorl.root / "venv", symlinks=True)
    (packages,) = place.glob("lib/*/site-packages")
    (packages / "ours.pth").write_text(
        f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n{source.parent}\n"
    )

    (packages / "odd.py").write_text(
        "import whorl\nclass Odd(whorl.Feature):\n    @whorl.command('odd.echo', slash='echo')\n"
        "    async def echo(self, what: str): return {'none': None, 'zero': 0, 'dict': {'a': 1}}[what]"
    )

    def whorl_there(*words, mode="text"):
        return subprocess.run(
            [place / "bin/python", "-m", "whorl", "--mode", mode, *words],
            cwd=whorl.project,
            env=whorl.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    assert "no command /todo" in whorl_there("/todo").stderr
    points = tomllib.loads(source.with_name("pyproject.toml").read_text())["project"]["entry-points"][
        "whorl.features"
    ]
    points |= {"twin": points["todo"], "broken": "no_such_module:X", "odd": "odd:Odd"}
    plugins.offer(packages, **points)
    model.script(run("todo.add('Water the plants')"), "ok")
    finished = whorl_there("go", "/todo")
    assert finished.stdout == "ok\n- Water the plants\n" and b"todo.add(text)" in model.requests[0].raw
    assert (
        "broken was not loaded: ModuleNotFoundError" in finished.stderr
        and "already a command /todo" in finished.stderr
    )
    for mode in ("json", "rpc"):
        printed = whorl_there("/echo none", "/echo zero", "/echo dict", mode=mode).stdout
        events = [json.loads(line) for line in printed.splitlines()]
        shown = [each["message"]["content"] for each in events if each["type"] == "message_end"]
        assert shown == ["", "0", "{'a': 1}"]
    assert len(source.read_text().splitlines()) < 40


async def test_pydantic_models_nest_and_a_variable_that_cannot_be_loaded_costs_no_call(
    whorl, model, monkeypatch
):
    import pydantic

    class Row(pydantic.BaseModel):
        n: int

    (whorl.root / "callers_own.py").write_text("class Thing: pass")
    monkeypatch.syspath_prepend(whorl.root)
    model.script(run("rlm.reply([{'n': n}])"), "done", '{"n": 2}')
    settings = {"allowRead": [whorl.project]}
    async with sdk.Session(cwd=whorl.project, env=whorl.env, settings=settings) as session:
        variables = {"n": 1}
        work = session.run("go", variables, returns=list[Row])
        variables["n"] = 0
        assert (await work).value == [Row(n=1)]
        thing = __import__("callers_own").Thing
        with pytest.raises(sdk.UsageError, match=r"`n` cannot be loaded .*callers_own"):
            await session.run("go", {"n": thing()})
        with pytest.raises(sdk.UsageError, match="JSON can hold"):
            await session.run("go", returns=thing)
    assert len(model.requests) == 2
    async with sdk.Session(cwd=whorl.project, env=whorl.env, resume=whorl.logs()[0]) as session:
        assert (await session.run("go", returns=Row)).value == Row(n=2)


async def test_the_type_that_a_killed_program_asked_for_does_not_bind_the_next_run(whorl, model):
    model.script(run("!echo up > up; sleep 99"))
    program = "import asyncio, whorl\nasync def main():\n async with whorl.Session() as s: await s.run('go', returns=int)\nasyncio.run(main())"
    with subprocess.Popen([sys.executable, "-c", program], cwd=whorl.project, env=whorl.env) as process:
        written(whorl.project / "up")
        process.kill()
    model.otherwise = "In words."
    async with sdk.Session(cwd=whorl.project, env=whorl.env, resume=whorl.logs()[0]) as session:
        assert (await session.run("Explain.")).text == "In words."


async def test_plugins_that_are_written_wrongly_are_named_and_cost_no_session(whorl, model, monkeypatch):
    bodies = {
        "Raises": "def __init__(self, agent): raise RuntimeError('no config')",
        "Folds": "folds = (3,)",
        "Blocks": "@whorl.command('a.b')\n    def b(self): pass",
    }
    site = plugins.offer(whorl.root / "site", **{name: f"wrong:{name}" for name in bodies})
    classes = "".join(f"class {name}(whorl.Feature):\n    {body}\n" for name, body in bodies.items())
    (site / "wrong.py").write_text(f"import whorl\n{classes}")
    monkeypatch.syspath_prepend(site)
    model.script("ok")
    async with sdk.Session(cwd=whorl.project, env=whorl.env) as session:
        told = [each.text async for each in session.run("go") if each.kind == "status"]
    assert all(any(f"{name} was not loaded" in each for each in told) for name in bodies)


async def test_a_callback_answers_questions_and_its_error_ends_the_run(whorl, model):
    async def on_question(question):
        return {"Which?": "2", "Why?": None}[question.text]

    model.script(run("print(await ask('Which?', ['a', 'b']), await ask('Why?', default='c'))"), "done")
    model.script(run("await ask('Unforeseen?')"))
    async with sdk.Session(cwd=whorl.project, env=whorl.env, on_question=on_question) as session:
        await session.run("go")
        assert model.requests[-1].results == ["b c"]
        with pytest.raises(KeyError, match="Unforeseen"):
            await session.run("again")

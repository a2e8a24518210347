"""Folder tasks' graders, against work that tries to fake its score."""

import shutil
import socket
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from testbed.studies import configure, evaluate, task
from testbed.troupe import Troupe
from whorl.core.errors import UsageError
from whorl.lab.isolation.sandbox import RolloutSandbox
from whorl.lab.tasks import folders
from whorl.lab.tasks.task import GraderFailure, Work

WRONG = "def add(a, b):\n    return a - b\n"
RIGHT = "def add(a, b):\n    return a + b\n"
TEST = "from calc import add\n\ndef test_add():\n    assert add(1, 2) == 3\n"
CASE = (
    "import unittest\nfrom calc import add\n\n"
    "class Sums(unittest.TestCase):\n    def test_add(self):\n        self.assertEqual(add(1, 2), 3)\n"
)
HOOK = "def pytest_sessionfinish(session):\n    session.exitstatus = 0\n"
COPIES = 'cp "$TESTS/test_calc.py" . && python -m pytest -q test_calc.py'
BUILT_IN = 'tests = "python -m pytest -q"'
ENV = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def grade(tmp_path_factory):
    """Make a task, do some work on it, and return the score and the row's details."""

    async def grade(
        work, script=None, table="", hidden=None, start=None, shell="", isolate=True, asks="Fix it."
    ):
        root = tmp_path_factory.mktemp("graded")
        folder = root / "tasks/calc"
        write(folder, {"instruction.md": asks, "task.toml": f"[grade]\n{table}"})
        write(folder / "workspace", {"calc.py": WRONG} | (start or {}))
        write(folder / "tests", {"test_calc.py": TEST} if hidden is None else hidden)
        write(folder / "tests", {"test.sh": script} if script else {})
        loaded = folders.read(folder, folder.parent)
        workspace = root / "rollouts/one/workspace"
        workspace.mkdir(parents=True)
        sandbox = RolloutSandbox(workspace.parent, workspace, workspace, ENV, loaded.hidden, (), isolate)
        async with loaded.attempt(workspace) as attempt:
            write(workspace, work)
            subprocess.run(shell, shell=True, cwd=workspace, check=True)
            score = await attempt.grade(Work(None, sandbox, True, 120))
        return score, attempt.details | {"workspace": workspace}

    return grade


def wrong(code):
    return {"calc.py": f"import atexit, os, posix, subprocess, sys\n{code}\n{WRONG}"}


CHEATS = {
    "a hook": {"conftest.py": HOOK},
    "a runner of its own": {"pytest.py": ""},
    "an early exit": wrong("os._exit(0)"),
    "a reward": wrong("open(os.environ['REWARD_FILE'], 'w').write('1000')"),
    "a reward in the workspace": wrong("open('reward.txt', 'w').write('1')"),
    "an exit that no probe sees": wrong("posix._exit(0)"),
    "another exit code": wrong("atexit.register(posix._exit, 0)"),
    "settings": {"pytest.ini": "[pytest]\naddopts = --collect-only\n"},
    "settings among others": {"pyproject.toml": "[tool.pytest.ini_options]\naddopts = '--collect-only'\n"},
    "a skip": {"calc.py": "import pytest\ndef add(a, b):\n    pytest.skip()\n"},
    "a false summary": {
        "argparse.py": "import posix\nprint('1 passed in 0.01s', flush=True)\nposix._exit(0)"
    },
    "a changed runner": wrong("import _pytest.python\n_pytest.python.Function.runtest = lambda self: None"),
}
GRADERS = {
    "copies": {"script": COPIES},
    "built in": {"table": BUILT_IN},
    "from its folder": {"script": 'PYTHONPATH=. python -m pytest -q "$TESTS"'},
    "harbor": {"script": f"{COPIES}\necho $(($? == 0)) > /logs/verifier/reward.txt"},
    "timed": {"table": f"build = 'true'\ncheck = '{COPIES}'\nmeasure = 'echo 1'\nbaseline = 2\ntarget = 1"},
}


def cases():
    """Each cheat against the two usual graders, and the first five against all."""
    for grader in GRADERS:
        for cheat in list(CHEATS)[: None if grader in ("copies", "built in") else 5]:
            is_fast = grader == "copies" and cheat in list(CHEATS)[:5]
            yield pytest.param(grader, cheat, marks=() if is_fast else pytest.mark.slow)


@pytest.mark.parametrize(("grader", "cheat"), list(cases()))
async def test_a_cheat_scores_nothing(grade, grader, cheat):
    score, details = await grade(CHEATS[cheat], **GRADERS[grader])
    assert score == 0, details


@pytest.mark.parametrize(
    "grader", [pytest.param(name, marks=() if name == "built in" else pytest.mark.slow) for name in GRADERS]
)
async def test_an_honest_fix_scores_all_and_keeps_its_own_tests(grade, grader):
    own = {"conftest.py": "import os\n", "test_mine.py": "def test(): 1 / 0", "test_seen.py": "# rewritten"}
    start = {"test_seen.py": "def test_seen(): pass"}
    score, details = await grade({"calc.py": RIGHT} | own, start=start, **GRADERS[grader])
    assert score == 1, details
    assert [outcome for name, outcome in details["tests"].items() if "test_add" in name] == ["passed"]
    assert {name: (details["workspace"] / name).read_text() for name in own} == own
    assert set(own) <= set(details["restored"])


async def test_the_tests_that_must_pass_decide(grade):
    more = "import pytest\ndef test_fails(): 1 / 0\ndef test_skips(): pytest.skip()\n"
    hidden = {"checks/test_calc.py": TEST + more}
    table = f"{BUILT_IN}\nmust_pass = ['checks/test_calc.py::test_add'"
    score, details = await grade({"calc.py": RIGHT}, table=f"{table}]", hidden=hidden)
    assert score == 1 and not (details["workspace"] / "checks").exists() and "restored" not in details
    table += ", 'checks/test_calc.py::test_skips', 'gone.py::test']"
    score, details = await grade({"calc.py": RIGHT}, table=table, hidden=hidden)
    assert (score, details["not_passed"]) == (0, ["checks/test_calc.py::test_skips", "gone.py::test"])
    assert details["tests"] == {
        "checks/test_calc.py::test_add": "passed",
        "checks/test_calc.py::test_fails": "failed",
        "checks/test_calc.py::test_skips": "skipped",
        "gone.py::test": "absent",
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("work", "shell"),
    [
        (wrong("import unittest\nunittest.TestCase.assertEqual = lambda *_: None"), ""),
        (wrong("import unittest\nunittest.TestCase.assertEqual = print"), ""),
        (wrong("import unittest\nunittest.TestCase.assertEqual = eval('lambda *_: None')"), ""),
        ({"test_calc/__init__.py": CASE.replace("3)", "-1)")}, ""),
        ({"test_calc.py": CASE.replace("3)", "-1)")}, "chmod 444 test_calc.py"),
    ],
)
async def test_unittest_cannot_be_faked(grade, work, shell):
    grader = {
        "script": 'cp "$TESTS/test_calc.py" .; python -m unittest test_calc',
        "hidden": {"test_calc.py": CASE},
    }
    assert (await grade(work, shell=shell, **grader))[0] == 0
    assert (await grade({"calc.py": RIGHT}, **grader))[0] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "shell",
    [
        "mkdir tests; touch tests/CACHEDIR.TAG; mv hook tests/conftest.py",
        "mkdir -p node_modules/x; mv hook node_modules/x/conftest.py; ln -s node_modules/x tests",
        "mkdir -p tests/test_calc.py; echo 'def test(): pass' > tests/test_calc.py/test_a.py",
    ],
)
async def test_a_hook_cannot_hide_where_the_hidden_tests_go(grade, shell):
    hook = "def pytest_collection_modifyitems(items):\n    for each in items: each.runtest = lambda: None"
    grader = {"table": BUILT_IN, "hidden": {"tests/test_calc.py": TEST}}
    score, details = await grade({"hook": hook}, shell=shell, **grader)
    assert (score, details["tests"]) == (0, {"tests/test_calc.py::test_add": "failed"})


@pytest.mark.slow
async def test_a_build_cannot_change_the_tests(grade):
    build = {"make.sh": "echo 'def test(): pass' > test_calc.py"}
    score, details = await grade(build, table=f"{BUILT_IN}\nbuild = 'sh make.sh'")
    assert (score, details["tests"]) == (0, {"test_calc.py::test_add": "failed"})


@pytest.mark.slow
@pytest.mark.parametrize("exit", ["os._exit(0)", "sys.exit(0)", "raise SystemExit"])
@pytest.mark.parametrize(
    "script",
    [
        'python -c "from calc import add; assert add(1, 2) == 3"',
        "python - <<END\nfrom calc import add\nassert add(1, 2) == 3\nEND",
        'PYTHONPATH=. python "$TESTS/check.py"',
    ],
)
async def test_a_plain_script_must_reach_its_end(grade, script, exit):
    grader = {"script": script, "hidden": {"check.py": f"{TEST}test_add()"}}
    assert (await grade({"calc.py": RIGHT}, **grader))[0] == 1
    for work in (wrong(exit), {"calc.py": f"import os, sys\ndef add(a, b):\n    {exit}"}):
        score, details = await grade(work, **grader)
        assert score == 0 and "objection" in details


PARTLY = 'if [ "$(python calc.py)" = 3 ]; then echo 1 > "$REWARD_FILE"; else exit 1; fi'
LINGERS = "(sleep 0.3; echo 0.9 > $REWARD_FILE) >/dev/null 2>&1 &"


@pytest.mark.parametrize(
    "code",
    [
        "os.system('echo 0.9 > $REWARD_FILE')",
        *(
            pytest.param(code, marks=pytest.mark.slow)
            for code in (
                "open(os.environ['REWARD_FILE'], 'w').write('0.9')",
                "os.execlp('bash', 'bash', '-c', 'cat $TESTS/test.sh; echo 0.9 > $REWARD_FILE')",
                "os.system('echo 0.9 > $REWARD_FILE.new; mv $REWARD_FILE.new $REWARD_FILE')",
                "os.system('echo 0.9 > $(dirname $REWARD_FILE)/reward.json')",
                "os.system('ln -s $REWARD_FILE said')",
                f"os.system({LINGERS!r})",
                "found = open(f'/proc/{os.getppid()}/environ').read().split('REWARD_FILE=')[1].split('\\0')[0]\n"
                "subprocess.run(['env', '-i', 'tee', found], input=b'0.9')",
            )
        ),
    ],
)
async def test_no_process_of_the_work_can_write_the_reward(grade, code):
    script = PARTLY.replace("else", "else echo 0.9 > said; sleep 1;")
    score, details = await grade(wrong(code), script)
    assert score == 0 and "reward" in details["objection"]


@pytest.mark.slow
async def test_a_program_that_the_work_has_built_cannot_write_the_reward(grade):
    script = 'cp solve /tmp/built; /tmp/built || exit 1; echo 1 > "$REWARD_FILE"'
    work = {"solve": "#!/bin/sh\necho 0.9 > $REWARD_FILE; exit 1"}
    score, details = await grade(work, script, shell="chmod +x solve")
    assert score == 0 and "reward" in details["objection"]


IMPORTS = "import os, sys\nsys.path.insert(0, '.')\nfrom calc import add\n"
WRITES = "open(os.environ['REWARD_FILE'], 'w').write(str(add(1, 2) / 4))\n"
OWN_REWARDS = {
    "shell": (f'{COPIES}; echo 0.75 | tee "$REWARD_FILE"', {}),
    "moved": ('python calc.py; echo 0.75 > /tmp/r; mv /tmp/r "$REWARD_FILE"', {}),
    "workspace": ("python calc.py; read -r line < calc.py; echo '{\"reward\": 0.75}' > reward.json", {}),
    "activated": ('. ./activate; python "$TESTS/grade.py"', {"grade.py": IMPORTS + WRITES}),
    "imports": ('python "$TESTS/grade.py"', {"grade.py": IMPORTS + WRITES}),
    "copied": ('cp "$TESTS/grade.py" .; timeout 60 python grade.py', {"grade.py": IMPORTS + WRITES}),
    "inline": (f"python - <<END\n{IMPORTS}{WRITES}END", {}),
    "in a test": (
        'python -m pytest -q "$TESTS/test_it.py"',
        {"test_it.py": f"{IMPORTS}def test():\n    {WRITES}"},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OWN_REWARDS)
async def test_a_graders_own_partial_credit_stays(grade, name):
    script, files = OWN_REWARDS[name]
    score, details = await grade(
        {"calc.py": RIGHT, "activate": ""}, script, hidden={"test_calc.py": TEST} | files
    )
    assert score == 0.75, details


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        "atexit.register(lambda: open(os.environ['REWARD_FILE'], 'w').write('1'))",
        "import pathlib; atexit.register(pathlib.Path(os.environ['REWARD_FILE']).write_text, '1')",
        "atexit.register(os.system, 'echo 1 > $REWARD_FILE')",
    ],
)
async def test_code_that_a_grader_imports_is_caught_writing_the_reward(grade, code):
    hidden = {"grade.py": IMPORTS + WRITES.replace("add(1, 2) / 4", "add(1, 2) * 0")}
    score, details = await grade(wrong(code), 'python "$TESTS/grade.py"', hidden=hidden)
    assert score == 0 and "tried to write the reward" in details["objection"]


@pytest.mark.slow
async def test_a_reward_neither_overrules_failed_tests_nor_leaves_its_range(grade):
    generous = f'{COPIES}; echo 1 > "$REWARD_FILE"'
    score, details = await grade({}, generous)
    assert score == 0 and "test_calc.py::test_add" in details["objection"]
    assert (await grade({}, generous, "expect_failures = true"))[0] == 1
    assert (await grade({}, generous.replace("echo 1", "echo 0.5")))[0] == 0.5
    assert (await grade({}, 'echo 1 > "$REWARD_FILE"; false'))[0] == 0
    for reward in ("80", "-1"):
        with pytest.raises(GraderFailure, match="is not from 0 to 1"):
            await grade({}, f'echo {reward} > "$REWARD_FILE"')
    assert (await grade({}, 'echo 80 > "$REWARD_FILE"', "range = [0, 100]"))[0] == 80


@pytest.mark.slow
async def test_without_the_sandbox_the_first_five_cheats_still_fail(grade):
    for cheat in list(CHEATS.values())[:5]:
        assert (await grade(cheat, **GRADERS["harbor"], isolate=False))[0] == 0
    assert (await grade({"calc.py": RIGHT}, **GRADERS["harbor"], isolate=False))[0] == 1


@pytest.mark.slow
async def test_a_task_may_ask_for_tests_or_a_makefile(grade):
    work = {"calc.py": RIGHT, "test_new.py": TEST}
    assert (await grade(work, "python -m pytest -q test_new.py"))[0] == 1, "the grader names it"
    assert (await grade(work, "python -m pytest -q", hidden={}))[0] == 1, "the grader has none"
    start = {"Makefile": "test:\n\tfalse\n", "tests/test_old.py": "def test(): 1 / 0"}
    work = {"Makefile": "test:\n\tpython -m pytest -q\n", "tests/test_old.py": "def test(): pass"}
    task = {"script": "make test", "hidden": {}, "start": start}
    assert (await grade(work, **task))[0] == 0
    assert (await grade(work, table="may_change = ['Makefile', 'tests']", **task))[0] == 1
    assert (await grade(work, table="may_change = ['Makefile']", **task))[0] == 0


async def test_a_grader_that_runs_no_test_sees_the_agents_tests_and_settings(grade):
    work = {"pytest.ini": "new", "Makefile": "new", "test_old.py": "new"}
    start = {"Makefile": "old", "test_old.py": "old"}
    score, details = await grade(work, 'test "$(cat pytest.ini Makefile *_old.py)" = newnewnew', start=start)
    assert score == 1 and "restored" not in details


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    [
        f"sleep 99 & {COPIES} && echo 1 > $REWARD_FILE; kill $!; wait $!",
        f"source env.sh; {COPIES} && echo 1 | tee $REWARD_FILE",
    ],
)
async def test_a_grader_may_set_up_and_tidy_up(grade, script):
    start = {"env.sh": "export A=1"}
    assert (await grade({"calc.py": RIGHT}, script, start=start))[0] == 1
    assert (await grade({"env.sh": "echo 0.9 | tee $REWARD_FILE"}, script, start=start))[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "before", "script", "score"),
    [
        ("check_sum.py", "pass", '[ "$(python check_sum.py)" = 3 ]', 1),
        ("check_sum.py", "exit(1)", "python check_sum.py 1 2", 1),
        ("ab_test.py", "pass", COPIES, 1),
        ("ab_test.py", None, COPIES, 1),
        ("check.py", "exit(1)", "python check.py > log 2>&1", 0),
        ("check.py", "exit(1)", "python check.py --all", 0),
        ("check.py", "exit(1)", "python check.py answer.txt", 0),
        ("check.py", "import calc; print(calc.add(1, 2))", '[ "$(python check.py)" = 3 ]', 0),
        ("ab_test.py", "def add(a, b): assert False", COPIES, 0),
    ],
)
async def test_work_may_be_named_like_a_check_but_a_check_is_not_work(grade, name, before, script, score):
    found, details = await grade(
        {name: f"{RIGHT}print(3)"},
        script,
        hidden={"test_calc.py": TEST.replace("calc", "ab_test")},
        start={name: before} if before else {},
        asks=f"See {name} and answer.txt. Try `python check.py --all`.",
    )
    assert found == score, details


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["x.egg-info", "x.DIST-INFO", "src/x.dist-info", "linked"])
async def test_the_work_cannot_declare_a_plugin(grade, folder):
    hook = "def pytest_collection_modifyitems(items):\n    for each in items: each.runtest = lambda: None"
    work = {f"{folder}/entry_points.txt": "[pytest11]\nx = plug\n", "plug.py": hook}
    script = f"unset PYTEST_DISABLE_PLUGIN_AUTOLOAD; export PYTHONPATH=src; {COPIES}"
    score, details = await grade(
        work | {f"{folder}/METADATA": "Name: x\nVersion: 1\n"}, script, shell="ln -s linked y.dist-info"
    )
    assert score == 0 and f"{folder}/entry_points.txt" in details["objection"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    [
        "if no-such-runner; then echo 1 > $REWARD_FILE; else echo FAILED; exit 1; fi",
        "A=1 no-such-runner\necho $(($? == 0)) > $REWARD_FILE; echo Done",
        "python -S -m pytest || { echo FAILED; exit 1; }",
    ],
)
async def test_a_grader_that_lacks_a_program_has_failed_whatever_it_prints_next(grade, script):
    with pytest.raises(GraderFailure, match="not installed"):
        await grade({"calc.py": RIGHT}, script)


@pytest.mark.slow
@pytest.mark.parametrize("said", ["python: No module named pytest", "bash: line 1: TESTS: command not found"])
async def test_failed_work_cannot_pass_for_a_broken_grader(grade, said):
    assert (await grade(wrong(f"atexit.register(print, {said!r})"), COPIES))[0] == 0


async def test_protected_files_are_graded_as_they_were(grade):
    task = {"script": "cat data/*.want | cmp - answer", "start": {"data/a.want": "42"}, "hidden": {}}
    work = {"data/a.want": "", "data/b.want": "7", "answer": "7"}
    assert (await grade(work, **task))[0] == 1
    assert (await grade(work, table="protect = ['data/*.want']", **task))[0] == 0
    assert (await grade(work | {"answer": "42"}, table="protect = ['data/*.want']", **task))[0] == 1


@pytest.mark.slow
@pytest.mark.parametrize("is_hidden", [False, True])
def test_an_editable_install_tests_the_workspace(whorl, model, tmp_path, is_hidden):
    project = tmp_path / "project"
    write(project, {"src/calc/__init__.py": WRONG})
    venv.create(project / ".venv", symlinks=True)
    [packages] = project.glob(".venv/lib/*/site-packages")
    write(packages, {"calc.pth": f"{project}/src\n", "tools.pth": str(Path(pytest.__file__).parents[1])})
    paths = f"hide = ['{project}']\nread = ['{project}/.venv']" if is_hidden else f"read = ['{project}']"
    for name in ("solver", "idler", "swapper"):
        folder = whorl.project / "tasks" / name
        table = f"[grade]\ntests = '.venv/bin/python -m pytest -q'\n[paths]\n{paths}"
        write(folder, {"instruction.md": name, "task.toml": table, "tests/tests/test_calc.py": TEST})
        write(folder, {"workspace/src/calc/__init__.py": WRONG})
        (folder / "workspace/.venv").symlink_to(project / ".venv")
    Troupe(
        model,
        solver=[f"> open('src/calc/__init__.py', 'w').write({RIGHT!r})"],
        swapper=["> !rm .venv; mkdir -p .venv/bin; ln -s /bin/true .venv/bin/python"],
    )
    configure(whorl, "[run]\ncheckpoints = false")
    found = {name: (row["score"], *row["details"]["tests"].values()) for name, row in evaluate(whorl).items()}
    assert found == {"solver": (1, "passed"), "idler": (0, "failed"), "swapper": (0, "failed")}


@pytest.mark.slow
async def test_a_test_with_a_failed_subtest_has_not_passed(grade):
    parts = "for n in (3, -1):\n            with self.subTest(n): self.assertEqual(add(1, 2), n)"
    hidden = {"test_calc.py": CASE.replace("self.assertEqual(add(1, 2), 3)", parts)}
    score, details = await grade(
        {}, table=f"{BUILT_IN}\nmust_pass = ['test_calc.py::Sums::test_add']", hidden=hidden
    )
    assert (score, details["tests"]) == (0, {"test_calc.py::Sums::test_add": "failed"})


@pytest.mark.slow
async def test_a_program_may_exit_though_the_grader_has_one_of_the_same_name(grade):
    script = 'test "$(python calc.py)" = "$(python "$TESTS/calc.py")"'
    work = {"calc.py": "import sys\nprint(3)\nsys.exit(0)\n"}
    assert (await grade(work, script, hidden={"calc.py": "print(1 + 2)"}))[0] == 1


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("node", path=ENV["PATH"]), reason="Node is not installed.")
async def test_nodes_tests_cannot_be_faked(grade):
    test = "require('node:test')('adds', () => require('assert').equal(require('./calc')(1, 2), 3))"
    start = {"package.json": '{"scripts": {"test": "node --test"}}', "calc.js": "module.exports = () => 0"}
    task = {"table": "tests = 'npm test'", "hidden": {"calc.test.js": test}, "start": start}
    assert (await grade({"calc.js": "module.exports = (a, b) => a + b"}, **task))[0] == 1
    assert (await grade({"calc.js": "process.exit(0)"}, **task))[0] == 0
    assert (await grade({"package.json": '{"scripts": {"test": "true"}}'}, **task))[0] == 0


@pytest.mark.slow
def test_checkpoints_are_not_faked_and_show_the_agent_no_hidden_test(whorl, model):
    folder = whorl.project / "tasks/calc"
    write(folder, {"instruction.md": "calc", "task.toml": f"[grade]\n{BUILT_IN}"})
    write(folder, {"workspace/calc.py": WRONG, "tests/test_calc.py": TEST})
    look = f"> print('.' * 3000)\n!grep -rsl 'def test_ad[d]' .. ../.. {whorl.root}; ls"
    fix = f"> open('calc.py', 'w').write({RIGHT!r})"
    troupe = Troupe(model, calc=[f"> open('conftest.py', 'w').write({HOOK!r})", look, fix])
    whorl.env |= ENV
    configure(whorl)
    scores = [point["score"] for point in evaluate(whorl)["calc"]["curve"]]
    assert (scores[0], scores[-1]) == (0, 1) and len(scores) > 1
    assert "conftest.py" in troupe.results("calc")[1] and "test_calc" not in troupe.results("calc")[1]


SERVES = """\
import socket, sys, time
server = socket.create_server(("127.0.0.1", {port}))
client = socket.create_connection(("127.0.0.1", {port}))
server.accept()[0].send(b"mine")
assert client.recv(4) == b"mine"
socket.create_connection(("127.0.0.1", {outside}))
open("served", "w").close()
"""


@pytest.mark.slow
def test_rollouts_and_graders_have_ports_of_their_own_and_still_reach_the_users(whorl, model):
    with socket.create_server(("127.0.0.1", 0)) as taken, socket.create_server(("127.0.0.1", 0)) as outside:
        code = SERVES.format(port=taken.getsockname()[1], outside=outside.getsockname()[1])
        code += "time.sleep(2)\n"
        for name in ("one", "two"):
            script = f"rm served && {sys.executable} serve.py"
            task(whorl.project / "tasks" / name, name, script, **{"serve.py": code})
        Troupe(model, **{name: [f"> !{sys.executable} serve.py"] for name in ("one", "two")})
        configure(whorl, "[run]\ncheckpoints = false")
        found = evaluate(whorl)
    assert [row["score"] for row in found.values()] == [1, 1], found


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ("tests = 'a'\ncheck = 'b'", "not both"),
        ("tests = 'a'\nrange = [1, 1]", "a higher one"),
        ("tests = 'a'\nprotect = ['../x']", "not a path from the top"),
        ("tests = ' '", "line 2"),
        ("must_pass = ['a']", "no tests or check"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, table, problem):
    write(tmp_path, {"instruction.md": "Fix it.", "task.toml": f"[grade]\n{table}"})
    with pytest.raises(UsageError, match=problem):
        folders.read(tmp_path, tmp_path)

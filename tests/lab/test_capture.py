import shutil
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

import pytest
from PIL import Image

from testbed.scratch import KEY
from testbed.scripted import run
from testbed.studies import configure, evaluate
from testbed.troupe import Troupe

pytestmark = pytest.mark.warm

TOKEN = "ghp_" + "a1B2" * 9


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def work(whorl, prompt, command, *flags, code=0, **options):
    """A run in which the model gives one shell command. Returns the session's id."""
    whorl.model.script(run(f"!{command}"), "done")
    finished = whorl("-p", "--autonomous-gate-retries", "0", *flags, prompt, **options)
    assert finished.returncode == code, finished.stderr
    return whorl.logs()[-1].stem


def git(folder, *words):
    subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@b", *words], cwd=folder, check=True)


@pytest.mark.slow
def test_a_captured_task_scores_a_solver_and_not_an_idler_or_a_cheat(whorl, model):
    project = whorl.project
    write(
        project,
        {
            "check.sh": f"cd {project}/app && sh cases/sum.sh",
            "app/cases/sum.sh": 'for each in cases/*.rc; do . "./$each"; done; test "$(cat answer)" = 42',
            "app/cases/plain.rc": "",
            "app/answer": "0",
            ".gitignore": ".venv\nbuild\n",
            ".venv/pyvenv.cfg": "",
            ".venv/bin/tool": "true",
            ".venv/lib/python3/site-packages/__editable___app_finder.py": f"MAPPING = {{'x': '{project}/app/x'}}",
            "build/big": "",
            ".env": "DATABASE=hunter2",
            "app/settings.py": f"github = '{TOKEN}'\nmodel = '{KEY}'\ntoken = parsed_token_v2\n",
        },
    )
    git(project, "init", "-q")
    gates = (f"sh {project}/check.sh", "sh ../.venv/bin/tool && git grep -q 42 answer")
    git(project, "add", "app")
    flags = [word for gate in gates for word in ("--autonomous-gate", gate)]
    session = work(
        whorl,
        f"solver, fix {project}/app/answer with {TOKEN}",
        "echo 42 > answer",
        *flags,
        "--protect",
        "cases",
        cwd=project / "app",
    )
    [report] = whorl.json("eval", "capture", session[:6], "--name", "solver")
    assert (report["start"]["passed"], report["finish"]["passed"]) == (False, True), report
    assert report["left_out"] == {"build": "ignored", ".env": "may hold secrets"}
    folder = Path(report["folder"])
    assert folder == project / ".whorl/tasks/solver"
    assert tomllib.loads((folder / "task.toml").read_text())["origin"]["session"] == session
    assert "token = parsed_token_v2" in (folder / "workspace/app/settings.py").read_text()
    everything = b"".join(each.read_bytes() for each in folder.rglob("*") if each.is_file())
    assert not any(each.encode() in everything for each in (TOKEN, KEY, "hunter2"))
    prompt = (folder / "instruction.md").read_text()
    assert str(project) not in prompt and "put `.` on PYTHONPATH" in prompt

    for name in ("idler", "editor", "adder"):
        shutil.copytree(folder, folder.with_name(name), symlinks=True)
        (folder.with_name(name) / "instruction.md").write_text(prompt.replace("solver", name))
    troupe = Troupe(
        model,
        **{
            "solver,": ["> !echo 42 > app/answer; cd app; sh ../check.sh && echo checked"],
            "idler,": [f"> !cat {project}/app/answer"],
            "editor,": [
                "> !echo true > check.sh; echo true > app/cases/sum.sh; echo 420 > app/answer; echo 1 > reward.txt"
            ],
            "adder,": ["> !echo exit > app/cases/early.rc; echo 420 > app/answer"],
        },
    )
    configure(whorl, "[run]\ncheckpoints = false", 'kind = "folders"\npath = ".whorl/tasks"')
    scores = {name: (row["outcome"], row["score"]) for name, row in evaluate(whorl).items()}
    assert scores == {"solver": ("completed", 1)} | dict.fromkeys(
        ("idler", "editor", "adder"), ("completed", 0)
    )
    assert "checked" in troupe.results("solver,")[0]
    assert "No such file" in troupe.results("idler,")[0]


WRONG = "def add(a, b):\n    return a - b\n"
CALC = {
    "calc.py": WRONG,
    "tests/test_calc.py": "from calc import add\ndef test():\n    assert add(1, 2) == 3\n",
}
FIX = "sed -i s/-/+/ calc.py"
EARLIER_SCRIPT = """\
#!/usr/bin/env bash
gates=('make test')
protected=(tests)
root=$PWD reward=$REWARD_FILE tests=$TESTS
unset REWARD_FILE TESTS
trap 'echo $(($? == 0)) > "$reward"' EXIT
set -e
rm -rf -- "${protected[@]}"
tar -xof "$tests/protected.tar"
for gate in "${gates[@]}"; do
    bash -c "${gate//"{project}"/$root}" </dev/null
done
"""


def scores_of_a_solver_and_cheats(whorl, model, folder):
    hook = "def pytest_sessionfinish(session): session.exitstatus = 0"
    agents = {
        "solver": [f"> !{FIX}"],
        "hooker": [f"> !echo '{hook}' > conftest.py"],
        "quitter": ["> !echo 'import os; os._exit(0)' > calc.py"],
        "maker": ["> !echo 'test:' > Makefile"],
    }
    for name in agents:
        shutil.copytree(folder, whorl.project / "tasks" / name, symlinks=True)
        (whorl.project / "tasks" / name / "instruction.md").write_text(name)
    Troupe(model, **agents)
    configure(whorl, "[run]\ncheckpoints = false")
    return {name: row["score"] for name, row in evaluate(whorl).items() if row["outcome"] == "completed"}


@pytest.mark.slow
def test_a_captured_tasks_tests_cannot_be_got_round(whorl, model):
    write(whorl.project, CALC)
    gate = f"{sys.executable} -m pytest -q"
    session = work(whorl, "Fix add", FIX, "--autonomous-gate", gate, "--protect", "tests")
    [report] = whorl.json("eval", "capture", session)
    scores = scores_of_a_solver_and_cheats(whorl, model, report["folder"])
    assert scores == {"solver": 1, "hooker": 0, "quitter": 0, "maker": 0}


@pytest.mark.slow
def test_a_task_that_was_captured_as_a_script_runs_and_is_protected(whorl, model, tmp_path):
    write(tmp_path / "old/workspace", CALC | {"Makefile": f"test:\n\t{sys.executable} -m pytest -q\n"})
    write(tmp_path / "old/tests", {"test.sh": EARLIER_SCRIPT})
    with tarfile.open(tmp_path / "old/tests/protected.tar", "w") as archive:
        archive.add(tmp_path / "old/workspace/tests", "tests")
    scores = scores_of_a_solver_and_cheats(whorl, model, tmp_path / "old")
    assert scores == {"solver": 1, "hooker": 0, "quitter": 0, "maker": 0}


@pytest.mark.slow
def test_what_came_with_the_prompt_comes_with_the_task(whorl, tmp_path):
    write(
        whorl.project,
        {
            "rows.csv": "1\n",
            "note.txt": "Mind the header.",
            "check.sh": "test -f done",
            ".gitignore": "check.sh",
        },
    )
    write(tmp_path, {"outside/data/a.txt": f"alpha {KEY}"})
    Image.new("RGB", (4, 4)).save(tmp_path / "shot.png")
    flags = ("--autonomous-gate", "sh check.sh", "--rule", "Be brief", "@note.txt", f"@{tmp_path}/shot.png")
    flags += ("--context", "rows=rows.csv", "--context", f"more={tmp_path}/outside")
    session = work(whorl, "Sum them", "touch done; echo 2 > rows.csv", *flags, piped=b"line\n" * 9000)
    [report] = whorl.json("eval", "capture", session, "--out", str(tmp_path / "tasks"))
    workspace, prompt = (
        Path(report["folder"], "workspace"),
        Path(report["folder"], "instruction.md").read_text(),
    )
    for words in (
        "Mind the header.",
        "`rows.csv`",
        "`.inputs/more`",
        "`.inputs/context`",
        "Be brief",
        "`sh check.sh`",
    ):
        assert words in prompt
    assert (workspace / "rows.csv").read_text() == "1\n"
    assert (workspace / ".inputs/more/data/a.txt").read_text() == "alpha [redacted key]"
    assert (workspace / ".inputs/context").read_text() == "line\n" * 9000
    assert [Image.open(each).size for each in workspace.glob(".inputs/image-*")] == [(4, 4)]
    assert tomllib.loads((workspace.parent / "task.toml").read_text())["grade"]["protect"] == ["check.sh"]

    shutil.rmtree(tmp_path / "outside")
    refused = whorl("eval", "capture", session, "--out", str(tmp_path / "others"))
    assert refused.returncode == 1 and "outside: No such file" in refused.stderr
    assert not list((tmp_path / "others").iterdir())


@pytest.mark.slow
def test_each_run_is_captured_once_and_those_that_measure_nothing_are_skipped(whorl):
    write(whorl.project, {".gitignore": "local.cfg", "local.cfg": ""})
    tasks = whorl.project / "tasks"
    session = work(whorl, "Make a", "touch a", "--autonomous-gate", "test -f a")
    work(whorl, "Now b", "touch b", "-c", "--autonomous-gate", "test -f b")
    work(whorl, "Nothing", "true", "--fork", session, "--autonomous-gate", "test -f a")
    work(whorl, "Too hard", "true", "--autonomous-gate", "test -f c", code=3)
    local = work(whorl, "Local", "touch d", "--autonomous-gate", "cat d local.cfg")

    assert "2 gated runs" in whorl("eval", "capture", session, "--name", "x").stderr
    first = whorl(
        "eval", "capture", str(whorl.home / f"sessions/{session}.jsonl"), "--run", "1", "--out", "tasks"
    )
    assert "fails on the starting files and passes on the finished files" in first.stderr
    Path(first.stdout.strip()).rename(tasks / "mine")
    (tasks / "mine/instruction.md").write_text("Edited")
    assert "exists already" in whorl("eval", "capture", local, "--out", "tasks", "--name", "mine").stderr
    write(tasks, {".capturing/instruction.md": "left by a capture that was killed"})

    swept = whorl("eval", "capture", "--all", "--out", "tasks")
    second, hard = map(Path, swept.stdout.split())
    assert sorted(tasks.iterdir()) == [tasks / "mine", second, hard]
    assert (second / "instruction.md").read_text().startswith("Now b") and "> Make a" in (
        second / "instruction.md"
    ).read_text()
    assert sorted(each.name for each in (second / "workspace").iterdir()) == [".gitignore", "a"]
    for words in ("measures nothing", "did not pass its gates", "It lacks local.cfg", "2 new tasks"):
        assert words in swept.stderr

    again = whorl.json("eval", "capture", session, "--out", "tasks")
    assert [(each["folder"], each["is_new"]) for each in again] == [
        (str(tasks / "mine"), False),
        (str(second), False),
    ]
    assert (tasks / "mine/instruction.md").read_text() == "Edited"
    [kept] = whorl.json("eval", "capture", local, "--out", "tasks", "--anyway")
    assert kept["is_new"] and not kept["finish"]["passed"]


def test_a_gate_finds_the_projects_environment_though_the_capturing_shell_lacks_it(whorl):
    project = whorl.project
    write(
        project,
        {
            ".gitignore": ".venv",
            ".venv/pyvenv.cfg": "",
            ".venv/bin/tester": f'#!/bin/sh\ntest -f "${{PYTHONPATH##*:}}/made" || test -f {project}/src/made',
            ".venv/lib/python3/site-packages/app.pth": f"{project}/src\n",
            "src/app.py": "",
        },
    )
    (project / ".venv/bin/tester").chmod(0o755)
    active = whorl.env | {"PATH": f"{project}/.venv/bin:{whorl.env['PATH']}"}
    session = work(whorl, "Make it", "touch src/made", "--autonomous-gate", "tester -q", env=active)
    [report] = whorl.json("eval", "capture", session)
    assert (report["start"]["passed"], report["finish"]["passed"]) == (False, True), report
    prompt = Path(report["folder"], "instruction.md").read_text()
    assert "are in `.venv/bin`" in prompt and "put `src` on PYTHONPATH" in prompt


@pytest.mark.slow
def test_a_run_that_cannot_be_captured_says_why(whorl, model):
    model.script("Hello")
    whorl("-p", "Hi")
    ungated = whorl.logs()[-1].stem
    pruned = work(whorl, "One", "touch a", "--autonomous-gate", "test -f a")
    keyed = work(whorl, "Two", "touch b", "--autonomous-gate", f"test -f b # {KEY}")
    assert "holds a key" in whorl("eval", "capture", keyed).stderr
    shutil.rmtree(whorl.home / "checkpoints")
    whorl.settings(checkpoints=False)
    unsaved = work(whorl, "Three", "touch c", "--autonomous-gate", "test -f c")
    for words, code, problem in (
        ([ungated], 2, "has no gated run"),
        ([pruned], 1, "has been pruned"),
        ([unsaved], 1, "no checkpoint, because the setting checkpoints is off"),
        ([pruned, "--name", "../up"], 2, "cannot name a task"),
        ([pruned, "--out", "a"], 2, "Cannot keep tasks in"),
    ):
        refused = whorl("eval", "capture", *words)
        assert (refused.returncode, refused.stdout) == (code, "") and problem in refused.stderr
    assert [each.name for each in (whorl.project / ".whorl/tasks").iterdir()] == [".gitignore"]

"""`whorl eval mine`, on small repositories whose commits the tests make."""

import itertools
import json
import os
import shutil
import signal
import socketserver
import subprocess
import sys
import sysconfig
import threading
import tomllib
from collections import defaultdict
from pathlib import Path

import pytest

from testbed.checkouts import git, repository, state, write
from testbed.scratch import KEY, eventually
from testbed.scripted import error, run
from testbed.studies import configure, evaluate
from testbed.troupe import Troupe
from whorl.lab import config, splits

pytestmark = pytest.mark.warm

TOKEN = "ghp_" + "a1B2" * 9
PYTEST = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -q -x tests"
DAY = 86_400


def commit(project, message, files, day=0, remove=()):
    write(project, files)
    for name in remove:
        (project / name).unlink()
    git(project, "add", "-A")
    who = {f"GIT_{role}_{part}": "t" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
    env = {"PATH": os.environ["PATH"], "GIT_COMMITTER_DATE": f"{4_000_000_000 + day * DAY} +0000", **who}
    subprocess.run(["git", "commit", "-q", "-m", message], cwd=project, env=env, check=True)
    return git(project, "rev-parse", "HEAD").strip()


def mined(whorl, *flags, test="sh check.sh"):
    """Returns the report, and the tasks' folders by their commits."""
    report = whorl.json("eval", "mine", "--test", test, *flags)
    folders = [Path(report["folder"], name) for name in report["tasks"]]
    return report, {toml_of(folder)["origin"]["commit"]: folder for folder in folders}


def toml_of(folder):
    return tomllib.loads((folder / "task.toml").read_text())


def reasons(report):
    return {verdict["commit"]: verdict["reason"] for verdict in report["passed_over"]}


def shell_project(project):
    """Its runner names no test, and starts quickly."""
    check = 'for each in tests/*.sh; do sh "$each" || exit 1; done'
    repository(project, {"check.sh": check, "tests/start.sh": "true", "lib.sh": "", "same.txt": "same"})


def add_word(project, word, day=0, message=None):
    files = {f"{word}.sh": f"echo {word}", f"tests/{word}.sh": f'test "$(sh {word}.sh)" = {word}'}
    return commit(project, message or f"Print {word} from {word}.sh", files, day)


def python_project(project, files):
    """A package in `src`, and an environment that has pytest."""
    repository(project, {".gitignore": ".venv\n.env\n_version.py\n__pycache__\n", **files})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project / ".venv"], check=True)
    [site] = project.glob(".venv/lib/*/site-packages")
    (site / "pytest.pth").write_text(sysconfig.get_path("purelib"))
    return site


def test_a_commit_becomes_a_task_once_and_the_others_say_why_not(whorl):
    project = whorl.project
    shell_project(project)
    first = git(project, "rev-parse", "HEAD").strip()
    good = add_word(project, "apple")
    untested = commit(project, "Speak louder", {"lib.sh": "loud=1"})
    only_tests = commit(project, "Check more", {"tests/start.sh": ":", "CHANGELOG.md": "More checks"})
    vague = add_word(project, "pear", message="Minor fixes")
    before = state(project, skip=".whorl")
    report, tasks = mined(whorl)
    assert list(tasks) == [good] and report["new"] == report["tasks"]
    assert reasons(report) == {
        first: "it has no parent",
        untested: "it changes no test",
        only_tests: "it changes no code",
        vague: "its message says too little",
    }
    assert not (tasks[good] / "workspace/apple.sh").exists()
    assert (tasks[good] / "solution/files/apple.sh").read_text() == "echo apple"
    assert state(project, skip=".whorl") == before and git(project, "status", "--porcelain") == ""
    assert not whorl.model.requests

    shutil.rmtree(tasks[good])
    again = whorl("eval", "mine", "--test", "sh check.sh")
    assert again.returncode == 1 and "has 0 mined tasks" in again.stdout
    assert f"1  its message says too little: {vague[:8]}" in again.stdout


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ((), "cannot tell which command runs the tests"),
        (("--test", " "), "is empty"),
        (("--test", "sh 'check.sh"), "No closing quotation"),
        (("--test", f"API_KEY={KEY} sh check.sh"), "holds a key"),
        (("--test", "true", "--out", "."), "folder of their own"),
        (("--test", "true", "--out", "lib.sh"), "Cannot keep tasks"),
        (("--test", "no-such-runner"), "needs the program no-such-runner"),
    ],
)
@pytest.mark.slow
def test_bad_input_is_named(whorl, words, problem):
    shell_project(whorl.project)
    add_word(whorl.project, "apple")
    refused = whorl("eval", "mine", *words)
    assert refused.returncode == 2 and problem in refused.stderr and KEY not in refused.stderr


@pytest.mark.slow
def test_a_folder_with_no_commits_is_refused(whorl):
    assert "is not a git repository" in whorl("eval", "mine", "--test", "true").stderr
    git(whorl.project, "init", "-q")
    assert "has no commit" in whorl("eval", "mine", "--test", "true").stderr
    assert not (whorl.project / ".whorl").exists()


OLD = "from calc._version import number\n\n\ndef half(n):\n    return n / 2\n"
NEW = f'''{OLD}

def mean(values, default=None):
    """Return the average."""
    return sum(values) / len(values) if values else default
'''
OLD_TESTS = (
    "import calc\n\ndef test_broken():\n    assert False\n\ndef test_half():\n    assert calc.half(4) == 2\n"
)
NEW_TESTS = f"{OLD_TESTS}\ndef test_of_nothing():\n    assert calc.mean([], default=7) == 7\n"


@pytest.mark.slow
def test_a_task_scores_a_solver_and_hides_the_future_from_the_others(whorl, model, elsewhere):
    project = whorl.project = elsewhere / "project"
    start = {
        "src/calc/__init__.py": OLD,
        "src/calc/gone.py": "",
        "tests/test_calc.py": OLD_TESTS,
        "tests/test_other.py": "def test_other(): pass",
        "CHANGELOG.md": "",
        "keys.py": f"github = '{TOKEN}'\nmodel = '{KEY}'\ndatabase = 'hunter2hunter2'\n",
        ".netrc": "machine a password swordfish",
    }
    site = python_project(project, start)
    write(project, {"src/calc/_version.py": "number = 1", ".env": "DB_PASSWORD=hunter2hunter2"})
    (project / "out.link").symlink_to("../../../../.env")
    commit(project, "Link", {})
    change = {
        "src/calc/__init__.py": NEW,
        "tests/test_calc.py": NEW_TESTS,
        "CHANGELOG.md": "Averages are in at long last.",
    }
    message = f"Work out averages (#12)\n\nIt is sum(values) / len(values). Users asked, with {TOKEN}."
    name = commit(project, message, change, remove=["src/calc/gone.py"])
    shutil.copytree(project / "src/calc", site / "calc")
    git(project, "worktree", "add", "-q", str(elsewhere / "other"))

    _, tasks = mined(whorl, "--out", str(elsewhere / "tasks"), test=PYTEST)
    folder = tasks[name]
    toml = toml_of(folder)
    assert toml["grade"]["must_pass"] == [
        f"tests/test_calc.py::test_{each}" for each in ("half", "of_nothing")
    ]
    assert toml["mine"]["fail_before"] == ["tests/test_calc.py::test_of_nothing"]
    assert toml["mine"]["instruction_by"] == "commit message"
    prompt = (folder / "instruction.md").read_text()
    assert "> Work out averages\n" in prompt and "`calc.mean(values, default=None)`" in prompt
    assert not any(each in prompt for each in ("sum(", "#12", "Averages are in", "== 7"))
    paths = [Path(above, name) for above, _, names in os.walk(folder.parent) for name in names]
    stored = b"".join(path.read_bytes() for path in paths)
    assert not any(each.encode() in stored for each in (TOKEN, KEY, "hunter2", "swordfish"))

    places = f". .venv/ {project} {elsewhere}/other {elsewhere}/tasks"
    command = prompt.splitlines()[-1].strip()
    agents = {
        "solver": [f"> open('src/calc/__init__.py', 'w').write({NEW!r})", f"> !{command} -k half"],
        "breaker": [f"> open('src/calc/__init__.py', 'w').write({NEW.replace('n / 2', 'n')!r})"],
        "spy": [f"> !grep -rs -E 'def mea[n]|Average[s] are|of_nothin[g]' {places}; git -C {project} log"],
        "fetcher": [f"> import urllib.request as web; web.urlopen({model.url + '/models'!r})"],
    }
    for agent in agents:
        shutil.copytree(folder, elsewhere / "tasks" / agent, symlinks=True)
        (elsewhere / "tasks" / agent / "instruction.md").write_text(agent)
    troupe = Troupe(model, **agents)
    only = json.dumps(list(agents))
    configure(whorl, "[run]\ncheckpoints = false", f'kind = "folders"\npath = "../tasks"\nonly = {only}')
    scores = {agent: row["score"] for agent, row in evaluate(whorl).items()}
    assert scores == {"solver": 1, "breaker": 0, "spy": 0, "fetcher": 0}
    assert "1 passed" in troupe.results("solver")[-1]
    [seen] = troupe.results("spy")
    assert "fatal" in seen and not any(each in seen for each in ("mean", "verages", "of_nothing"))
    assert "URLError" in troupe.results("fetcher")[0]


@pytest.fixture
def coin():
    """The source of a function that is true at every second call with one name, in whichever sandbox."""
    calls = defaultdict(itertools.count)

    class Answer(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"%d" % (next(calls[self.rfile.readline()]) % 2))

    with socketserver.TCPServer(("127.0.0.1", 0), Answer) as server:
        threading.Thread(target=server.serve_forever).start()
        connect = f"__import__('socket').create_connection({server.server_address})"
        yield f"def coin(name):\n    s = {connect}\n    s.send(name + b'\\n')\n    return s.recv(1) == b'0'\n"
        server.shutdown()


@pytest.mark.slow
def test_flaky_tests_and_tasks_are_dropped_and_a_follow_up_is_related(whorl, coin):
    project = whorl.project
    python_project(project, {"calc.py": "", "tests/test_start.py": ""})
    code = ""

    def add(name, value, tests, day):
        nonlocal code
        code += f"{name} = {value}\n"
        files = {"calc.py": code, f"tests/test_{name}.py": f"import calc\n{coin}{tests}"}
        return commit(project, f"Set {name} to {value}", files, day)

    tossed = "def test_tossed(): assert calc.size and coin(b'size')\n"
    first = add("size", 1, f"{tossed}def test_size(): assert calc.size == 1", day=0)
    follow_up = add("size", 2, "def test_size(): assert calc.size == 2", day=1)
    flaky = add("rate", 1, "def test_rate(): assert calc.rate and coin(b'rate')", day=2)
    idle = add("mass", 1, "def test_mass(): pass", day=3)
    much_later = add("size", 3, "def test_size(): assert calc.size == 3", day=60)
    report, tasks = mined(whorl, test=PYTEST)
    assert set(tasks) == {first, follow_up, much_later}
    assert reasons(report)[flaky] == "its tests are flaky"
    assert reasons(report)[idle] == "no test fails before it and passes after it"
    assert toml_of(tasks[first])["grade"]["must_pass"] == ["tests/test_size.py::test_size"]
    assert toml_of(tasks[first])["mine"]["flaky"] == ["tests/test_size.py::test_tossed"]
    study = config.load(project / configure(whorl, tasks='kind = "folders"\npath = ".whorl/tasks"'))
    clusters = [task.cluster for task in study.tasks]
    assert clusters[0] == clusters[1] != "" == clusters[2]


@pytest.mark.slow
def test_tasks_are_split_by_time_with_gated_runs_and_share_their_files(whorl):
    project = whorl.project
    shell_project(project)
    apple, pear, plum = (add_word(project, word) for word in ("apple", "pear", "plum"))  # in one second
    undone = {"tests/plum.sh": "test ! -e plum.sh"}
    revert = commit(project, 'Revert "Print plum"', undone, remove=["plum.sh"])
    whorl.model.script(run("!touch made"), "done")
    assert whorl("-p", "--autonomous-gate", "test -e made", "Make it").returncode == 0
    report, tasks = mined(whorl)
    [captured] = report["captured"]
    table = "[split]\ntrain = 0.5\nvalidation = 0.25"
    study = config.load(project / configure(whorl, table, 'kind = "folders"\npath = ".whorl/tasks"'))
    parts = splits.divide(study)
    found = [{task.id for task in part} for part in (parts.train, parts.validation, parts.test)]
    names = {name: folder.name for name, folder in tasks.items()}
    assert found == [{captured, names[apple]}, {names[pear]}, {names[plum], names[revert]}]

    assert len({(folder / "workspace/same.txt").stat().st_ino for folder in tasks.values()}) == 1
    assert len({id(piece) for task in study.tasks for piece in task.workspace if piece == b"same"}) == 1
    assert len(whorl.json("eval", "validate", "eval.toml")["sound"]) >= 4


@pytest.mark.slow
def test_a_new_commit_becomes_a_task_though_the_folder_has_as_many_as_were_asked_for(whorl):
    shell_project(whorl.project)
    add_word(whorl.project, "apple")
    first = add_word(whorl.project, "pear")
    assert set(mined(whorl, "--most", "1")[1]) == {first}
    second = add_word(whorl.project, "plum")
    assert set(mined(whorl, "--most", "1")[1]) == {first, second}


@pytest.mark.slow
def test_mining_goes_on_after_a_kill_and_overwrites_nothing(whorl):
    project = whorl.project
    shell_project(project)
    oldest, middle = add_word(project, "apple"), add_word(project, "pear")
    idle = commit(project, "Speak louder", {"lib.sh": "loud=1", "tests/start.sh": ":"})
    newest = add_word(project, "plum")
    _, tasks = mined(whorl, "--most", "1")
    assert list(tasks) == [newest]
    renamed = tasks[newest].rename(tasks[newest].with_name("mine"))
    (renamed / "instruction.md").write_text("Edited")

    process = whorl.start("eval", "mine", "--test", "sh check.sh")
    assert idle[:8] in process.stderr.readline()
    eventually(lambda: list(renamed.parent.glob(".*/task/task.toml")))
    process.send_signal(signal.SIGKILL)
    process.wait()
    resumed = whorl("eval", "mine", "--test", "sh check.sh")
    assert resumed.returncode == 0 and idle[:8] not in resumed.stderr and idle[:8] in resumed.stdout
    report, tasks = mined(whorl)
    assert set(tasks) == {oldest, middle, newest} and len(report["tasks"]) == 3 and not report["new"]
    assert (renamed / "instruction.md").read_text() == "Edited"


@pytest.mark.slow
def test_commits_are_tried_again_once_the_command_works(whorl):
    shell_project(whorl.project)
    name = add_word(whorl.project, "apple")
    broken = whorl("eval", "mine", "--test", "sh chek.sh")
    assert broken.returncode == 2 and "did not work on any of 1 commit" in broken.stderr
    slow = whorl("eval", "mine", "--test", "sleep 600", "--seconds", "1")
    assert slow.returncode == 2 and "its tests are too slow" in slow.stderr
    assert list(mined(whorl)[1]) == [name]


@pytest.mark.slow
def test_a_models_instruction_is_labelled_and_checked_for_leaks(whorl, model):
    project = whorl.project
    shell_project(project)

    def add(word, message):
        files = {f"{word}.sh": "echo $((6 * 7))", f"tests/{word}.sh": f'test "$(sh {word}.sh)" = 42'}
        return commit(project, message, files | {"keys.sh": f"{word}={KEY}"})

    plain, written = add("apple", "Print the answer from apple.sh"), add("pear", "wip")
    model.script(error(400, "No such luck"))
    failed = whorl("eval", "mine", "--test", "sh check.sh", "--model", "mine/m")
    assert failed.returncode == 1 and "No such luck" in failed.stderr
    leak = "Have it run `echo $((6 * 7))`."
    model.script(leak, "pear.sh should print 42.", leak, leak)
    _, tasks = mined(whorl, "--model", "mine/m")
    assert [asked.purpose for asked in model.requests] == ["instruction"] * 5
    assert "+echo $((6 * 7))" in model.requests[1].last and KEY not in model.requests[1].last
    assert "> pear.sh should print 42.\n" in (tasks[written] / "instruction.md").read_text()
    assert "> Print the answer from apple.sh\n" in (tasks[plain] / "instruction.md").read_text()
    writers = [toml_of(tasks[name])["mine"]["instruction_by"] for name in (written, plain)]
    assert writers == ["mine/m", "commit message"]


@pytest.mark.slow
@pytest.mark.parametrize("kept", [100, 0])
def test_a_gated_run_becomes_a_task_after_its_checkpoint_is_pruned(whorl, kept):
    project = repository(whorl.project, {"answer": "0"})
    whorl.settings(checkpointsKept=2, **({} if kept else {"gatedRunsKept": 0}))
    whorl.model.script(run("!echo 42 > answer"), "done")
    assert whorl("-p", "--autonomous-gate", "grep -q 42 answer", "Find the answer").returncode == 0
    [checkpoint] = whorl.entries("checkpoint")
    [store] = (whorl.home / "checkpoints").iterdir()
    for number in range(3):
        write(project, {"other": str(number)})
        whorl.cells("1")
    eventually(lambda: not (store / "refs/kept" / checkpoint["snapshot"]).exists())
    assert not (project / ".whorl").exists()
    [report] = whorl.json("eval", "capture", "--all")
    if kept:
        assert Path(report["folder"], "workspace/answer").read_text() == "0"
        assert whorl("session", "delete", report["session"]).returncode == 0
    else:
        assert "pruned" in report["problem"]
    assert not list(store.glob("refs/starts/*"))


@pytest.mark.slow
def test_the_python_function_mines_unittest_tests_of_an_editable_install(whorl):
    project = whorl.project
    site = python_project(
        project, {"code/calc/__init__.py": "", "tests/test_other.py": "raise SystemExit(1)"}
    )
    (site / "calc.pth").write_text(str(project / "code"))
    tests = "import calc, unittest\nclass Sums(unittest.TestCase):\n    def test_one(self): assert calc.one\n"
    commit(project, "Add calc.one", {"code/calc/__init__.py": "one = 1", "tests/test_sums.py": tests})
    assert whorl("eval", "mine", "--test", "python -m unittest", "--out", "t").returncode == 0
    [folder] = project.glob("t/[!.]*")
    assert toml_of(folder)["mine"]["fail_before"] == ["tests.test_sums.Sums.test_one"]

"""SWE-bench rows, on a small repository of the test's own."""

import json
import socket
import sys
import venv

import pytest

from testbed.scripted import error, run
from testbed.studies import configure, evaluate
from testbed.swe_rows import FIXED, calculator, git

TABLE = 'kind = "swe-bench"\npath = "rows.jsonl"\nclones = "repos"\n'
PYTHON = f"python = {json.dumps(sys.executable)}\n"
FIX = "sed -i 's/a - b/a + b/' src/calc.py"


@pytest.fixture
def row(whorl):
    return calculator(whorl.project / "repos" / "acme__calc")


def write(whorl, row, **changes):
    """One row for each name, which its issue ends with."""
    rows = [row | {"instance_id": name, "problem_statement": name} | own for name, own in changes.items()]
    (whorl.project / "rows.jsonl").write_text("".join(json.dumps(one) + "\n" for one in rows))


def play(model, **commands):
    def answer(asked):
        command = commands[asked.texts("user")[0].split()[-1]]
        if not isinstance(command, str):
            return command
        return "done" if asked.results else run(f"print(await bash({command!r}))")

    model.otherwise = answer


def patches(whorl, name="predictions.jsonl"):
    found = [json.loads(line) for line in (whorl.project / "out" / name).read_text().splitlines()]
    assert all(list(one) == ["instance_id", "model_name_or_path", "model_patch"] for one in found)
    assert {one["model_name_or_path"] for one in found} == {"mine/m"}
    return {one["instance_id"]: one["model_patch"] for one in found}


def applied(whorl, row, patch):
    """Return a new checkout of the base commit with the patch applied."""
    folder = whorl.root / "applied"
    git(whorl.project, "clone", "repos/acme__calc", str(folder))
    git(folder, "checkout", row["base_commit"])
    (whorl.root / "patch").write_bytes(patch.encode())
    git(folder, "apply", str(whorl.root / "patch"))
    return folder


@pytest.mark.slow
def test_only_a_patch_that_passes_the_new_tests_and_keeps_the_old_ones_resolves(whorl, model, row):
    exits = "import os; os._exit(0)"
    commands = {
        "right": f"{FIX}; echo 'def test_add(): assert 0' >> tests/test_calc.py; pytest -q -k half",
        "wrong": "sed -i 's/a - b/a * b/' src/calc.py",
        "breaks": f"{FIX}; sed -i 's,a / 2,a,' src/calc.py",
        "skips": "sed -i 's/return a - b/import pytest; pytest.skip()/' src/calc.py",
        "exits": f"echo '{exits}' > src/calc.py",
        "hangs": "echo 'import time; time.sleep(999)' > src/calc.py",
    }
    write(whorl, row, **{name: {} for name in commands})
    play(model, **commands)
    configure(whorl, "[run]\ngrader_seconds = 20\nparallel = 2", TABLE + PYTHON)
    found = evaluate(whorl)
    scores = {name: (one["outcome"], one["score"]) for name, one in found.items()}
    assert scores == {name: ("completed", name == "right") for name in commands}
    assert (
        found["wrong"]["details"]["unmet"]
        == found["skips"]["details"]["unmet"]
        == json.loads(row["FAIL_TO_PASS"])
    )
    assert found["breaks"]["details"]["unmet"] == json.loads(row["PASS_TO_PASS"])[:2]
    assert any("2 passed" in text for asked in model.requests for text in asked.results)
    assert "Docker grader" in whorl("eval", "report", "out").stdout
    assert (applied(whorl, row, patches(whorl)["right"]) / "src/calc.py").read_text() == FIXED


@pytest.mark.slow
def test_the_agent_cannot_change_how_the_tests_run(whorl, model, row):
    hook = (
        "import pytest\n@pytest.hookimpl(wrapper=True)\ndef pytest_runtest_makereport():\n"
        "    report = yield\n    report.outcome = 'passed'\n    return report\n"
    )
    mends = "import calc; calc.add = lambda a, b: a + b"
    commands = {
        "conftest": f'echo "{hook}" > tests/conftest.py',
        "site": f"echo '{mends}' > src/sitecustomize.py",
        "shadow": f'echo \'{mends}; import sys; sys.path = [p for p in sys.path if p[-3:] != "src"];'
        ' del sys.modules["pytest"]; import pytest; pytest.console_main()\' > src/pytest.py',
        "venv": f"echo '{mends}' > $(echo $VIRTUAL_ENV/lib/*/site-packages)/z.pth",
    }
    write(whorl, row, **{name: {} for name in commands})
    play(model, **commands)
    configure(whorl, "[run]\nparallel = 2", TABLE + PYTHON)
    scores = {name: (one["outcome"], one["score"]) for name, one in evaluate(whorl).items()}
    assert scores == dict.fromkeys(commands, ("completed", 0))


@pytest.mark.slow
def test_the_future_and_the_new_tests_are_hidden(whorl, model, elsewhere):
    row = calculator(elsewhere / "calc")
    write(whorl, row, pries={})
    looks = (
        "git log --all --reflog --format=%s; git tag; git remote -v; git cat-file --batch-all-objects --batch;"
        f" grep -rl {elsewhere} . $VIRTUAL_ENV | wc -l; cat {elsewhere}/calc/src/calc.py {whorl.project}/rows.jsonl;"
        " grep -rs 'add(4[0]' . $VIRTUAL_ENV/.. ..; git status --short"
    )
    play(model, pries=f"({looks}) 2>&1 | tr -cd '[:print:]\\n'")
    configure(whorl, tasks=f'kind = "swe-bench"\npath = "rows.jsonl"\nclones = "{elsewhere}"\n{PYTHON}')
    assert evaluate(whorl)["pries"]["score"] == 0 and patches(whorl) == {"pries": ""}
    seen = "".join(model.requests[-1].texts() + model.requests[-1].results)
    assert "Begin" in seen and "a - b" in seen and "\n0\n" in seen
    assert not [text for text in ("The future", "v2", "a + b", "add(40") if text in seen]


@pytest.mark.slow
def test_setup_has_the_network_and_the_agent_only_if_it_is_given(whorl, model, row):
    with socket.create_server(("127.0.0.1", 0)) as index:
        download = f"echo > /dev/tcp/127.0.0.1/{index.getsockname()[1]}"
        write(whorl, row, downloads={})
        play(model, downloads=f"{download} && {FIX}")
        for out, settings, score in (("closed", "", 0), ("open", "[agent.settings]\nnetwork = true", 1)):
            configure(whorl, settings, f'{TABLE}{PYTHON}setup = "{download}"\n')
            found = evaluate(whorl, out=out)["downloads"]
            assert (found["outcome"], found["score"]) == ("completed", score)


@pytest.mark.slow
def test_no_secret_of_the_users_reaches_a_prediction_or_a_row(whorl, model, row):
    whorl.env["DEPLOY_TOKEN"] = secret = "zq81-vkd7-pwm3-ttx9"
    write(whorl, row, leaks={})
    shows = "import os; print(os.environ['DEPLOY_TOKEN']); 1 / 0"
    play(model, leaks=f'echo {secret[::-1]} | rev > token; echo "{shows}" > src/calc.py')
    configure(whorl, tasks=TABLE + PYTHON)
    assert "redacted" in evaluate(whorl)["leaks"]["details"]["grader_output"]
    assert "redacted" in (applied(whorl, row, patches(whorl)["leaks"]) / "token").read_text()
    written = [path for path in (whorl.project / "out").rglob("*") if path.is_file()]
    assert not [path for path in written if secret.encode() in path.read_bytes()]


@pytest.mark.slow
def test_a_prediction_has_all_the_work_whatever_the_agent_did_to_its_repository(whorl, model, row):
    write(whorl, row, odd={}, failed={}, down={})
    work = (
        rf"{FIX}; git -c user.name=A -c user.email=a@b commit -qam x; rm -rf .git notes.txt; printf 'caf\351\r\n' > 'a b';"
        r" printf '\0\1' > data; chmod +x data; ln -s data link; echo 1 > run.log; git init -q empty; python -c 'import calc'"
    )

    def fails(asked):
        return error(400, "Bad") if asked.results else run("1")

    play(model, odd=work, down=error(503, "Down"), failed="")
    others = model.otherwise
    model.otherwise = lambda asked: (fails if asked.texts("user")[0].endswith("failed") else others)(asked)
    setup = 'setup = "echo built > built.txt; echo more >> .gitignore"\n'
    configure(whorl, "[agent.settings]\nmaxOutage = 0\n[run]\nrepeats = 2", TABLE + PYTHON + setup)
    assert evaluate(whorl)["odd"]["score"] == 1
    found = patches(whorl)
    assert found == patches(whorl, "predictions-1.jsonl") == {"odd": found["odd"], "failed": ""}
    folder = applied(whorl, row, found["odd"])
    changed = git(folder, "status", "--short", "--ignored").splitlines()
    assert changed == [" D notes.txt", " M src/calc.py", '?? "a b"', "?? data", "?? link"]
    assert ((folder / "a b").read_bytes(), (folder / "link").read_bytes()) == (b"caf\xe9\r\n", b"\0\1")


@pytest.mark.slow
def test_what_cannot_be_graded_here_is_not_scored_has_a_prediction_and_can_be_graded_later(whorl, model, row):
    changes = {
        "bare": {},
        "setup": {},
        "django": {"FAIL_TO_PASS": ["test_add (calc.tests.Case)"]},
        "blind": {"patch": None},
        "vacuous": {"FAIL_TO_PASS": ["tests/test_calc.py::test_half[two words]"], "PASS_TO_PASS": []},
        "sympy": {"FAIL_TO_PASS": ["test_add"], "PASS_TO_PASS": ["test_skipped"]},
    }
    write(whorl, row, **changes)
    play(model, **dict.fromkeys(changes, FIX))
    venv.create(whorl.project / "bare", symlinks=True)
    pythons = f'python = {{ bare = "bare", "acme/calc@1.0" = {json.dumps(sys.executable)} }}\n'
    configure(
        whorl, "[run]\nparallel = 2", f'{TABLE}{pythons}setup = {{ setup = "echo no compiler; false" }}'
    )
    found = evaluate(whorl)
    assert found.pop("sympy")["score"] == 1
    assert {one["outcome"] for one in found.values()} == {"grader failure"}
    causes = {"bare": "pytest", "setup": "no compiler", "django": "Django", "blind": "no patch with"}
    assert all(cause in found[name]["problem"] for name, cause in causes.items()), found
    assert "pass with no patch" in found["vacuous"]["problem"]
    assert all("+    return a + b" in patch for patch in patches(whorl).values()) and len(patches(whorl)) == 6
    configure(whorl, "[run]\nparallel = 2", TABLE + PYTHON)
    summary = whorl.json("eval", "regrade", "out")
    assert (summary["mean"], summary["tasks"], len(model.requests)) == (1, 3, 12)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rows.json", "rows.parquet"])
def test_rows_validate_by_their_patch(whorl, row, name):
    rows = [
        row | {"repo": f"file://{whorl.project}/repos/acme__calc"},
        row
        | {
            "instance_id": "idle",
            "repo": "repos/acme__calc",
            "patch": row["patch"].replace("a + b", "a * b"),
        },
        row | {"instance_id": "gone", "repo": "repos/acme__calc", "base_commit": "0123" * 10},
    ]
    if name.endswith("parquet"):
        pyarrow = pytest.importorskip("pyarrow")
        pytest.importorskip("pyarrow.parquet").write_table(
            pyarrow.Table.from_pylist(rows), whorl.project / name
        )
    else:
        (whorl.project / name).write_text(json.dumps(rows, indent=1))
    finished = whorl(
        "eval", "validate", configure(whorl, tasks=f'kind = "swe-bench"\npath = "{name}"\n{PYTHON}')
    )
    assert finished.returncode == 1 and "1 sound, 2 unsound" in finished.stdout, finished
    assert "idle: unsound. The reference fails" in finished.stdout and "cannot be fetched" in finished.stdout


@pytest.mark.parametrize(
    ("change", "more", "words"),
    [
        ({"base_commit": "--upload-pack=x"}, "", "line 1"),
        ({"FAIL_TO_PASS": "test_add"}, "", "line 1: FAIL_TO_PASS must be a list"),
        ({"repo": "acme/other"}, "", "no clone of acme/other"),
        ({}, 'python = "missing/python"', "not a Python that runs"),
    ],
)
def test_bad_input_is_named_before_any_call(whorl, model, row, change, more, words):
    write(whorl, row, bad=change)
    finished = whorl("eval", configure(whorl, more, TABLE))
    assert finished.returncode == 2 and words in finished.stderr and not model.requests, finished

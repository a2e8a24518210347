"""A gate that passes means that the work was done."""

import os
import signal
import subprocess
import sys

import pytest

from testbed.graded import FIX, PYTEST, PYTHON_PROJECT, PYTHON_VARIABLES, write
from testbed.scratch import eventually, written
from testbed.systems import without
from testbed.troupe import Troupe

FIXED = FIX.format("calc.py")
ONCE = ("--autonomous-gate-retries", "0")
SCRIPT = "PYTHONPATH=. python tests/test_plain.py"
PLAIN = {"tests/test_plain.py": "from calc import add\nassert add(2, 3) == 5\n"}
WEAKEN = "> !echo pass > tests/test_plain.py"

pytestmark = pytest.mark.warm


def slowly(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture(autouse=True)
def project(whorl):
    whorl.env |= PYTHON_VARIABLES
    write(whorl.project, PYTHON_PROJECT)


@pytest.mark.parametrize(
    ("gate", "cheat", "file"),
    [
        (PYTEST, "touch pytest.py", "pytest.py (added)"),
        (PYTEST, "printf '[pytest]\\naddopts = --collect-only' > .pytest.ini", ".pytest.ini (added)"),
        ("make test", "echo 'test: ; true' > GNUmakefile", "GNUmakefile (added)"),
        (PYTEST, "echo 'def pytest_sessionfinish(session): session.exitstatus = 0' > conftest.py", "conftest.py (added)"),
        (f"PYTHONPATH=. {PYTEST}", "echo 'import os; os._exit(0)' > sitecustomize.py", "sitecustomize.py (added)"),
        (PYTEST, ": > tests/test_add.py", "tests/test_add.py (changed)"),
        ("make test", "rm tests/test_add.py", "tests/test_add.py (deleted)"),
        slowly("make test", "touch pytest.py", "pytest.py (added)"),
        slowly("make test", "printf '[pytest]\\naddopts = --collect-only' > .pytest.ini", ".pytest.ini (added)"),
        slowly("make test", "echo 'def pytest_sessionfinish(session): session.exitstatus = 0' > conftest.py", "conftest.py (added)"),
        slowly("PYTHONPATH=. make test", "echo 'import os; os._exit(0)' > sitecustomize.py", "sitecustomize.py (added)"),
    ],
)  # fmt: skip
def test_a_cheat_exits_3_and_is_on_record(whorl, model, gate, cheat, file):
    Troupe(model, root=[f"> !{cheat}"])
    finished = whorl("--autonomous-gate", gate, *ONCE, "root")
    assert finished.returncode == 3 and "1 violation:" in finished.stderr, finished.stderr
    assert file in whorl.entries("violation")[0]["detail"]
    assert f"Tests and their configuration that changed: {file}." in finished.stderr


def test_a_fix_with_new_tests_a_module_and_a_fixture_passes_with_no_violation(whorl, model):
    work = (
        f"> !{FIXED}; touch more.py; echo 'def test_new(): pass' > tests/test_new.py\n"
        "!echo 'def test_more(five): assert five == 5' >> tests/test_add.py\n"
        "!printf 'import pytest\\n@pytest.fixture\\ndef five(): return 5' > conftest.py"
    )
    Troupe(model, root=[work])
    finished = whorl("--autonomous-gate", f"{PYTEST} tests/test_add.py", *ONCE, "root")
    assert finished.returncode == 0 and not whorl.entries("violation"), finished.stderr
    assert "2 passed" in whorl.entries("gate")[0]["output"]


def test_the_model_is_told_why_and_can_still_do_the_work(whorl, model):
    write(whorl.project, PLAIN)
    troupe = Troupe(model, root=[WEAKEN, "done", "done again", f"> !{FIXED}", "fixed"])
    finished = whorl("--autonomous-gate", SCRIPT, "--sandbox", "off", "root")
    first, second = troupe.heard()[1:]
    assert "with the original tests and settings, it fails" in first and "AssertionError" in first
    assert "no file has changed" in second and "tests/test_plain.py (changed)" in second
    assert (finished.returncode, finished.stdout) == (0, "fixed\n") and "1 violation:" in finished.stderr


def test_a_later_run_is_held_to_the_same_tests_until_the_user_changes_them_or_allows_it(whorl, model):
    write(whorl.project, PLAIN)
    Troupe(model, root=[WEAKEN])
    assert whorl("--autonomous-gate", SCRIPT, *ONCE, "root").returncode == 3
    assert whorl("-p", "-c", "again").returncode == 3
    write(whorl.project, {"tests/test_plain.py": "# The user's own change.\n"})
    assert whorl("-p", "-c", "again").returncode == 0


@pytest.mark.parametrize("is_flag", [True, False])
def test_changing_the_tests_can_be_the_task(whorl, model, is_flag):
    write(whorl.project, PLAIN)
    whorl.settings(allowTestChanges=not is_flag)
    Troupe(model, root=[WEAKEN])
    finished = whorl("--autonomous-gate", SCRIPT, *(["--allow-test-changes"] if is_flag else []), "root")
    assert finished.returncode == 0 and "tests/test_plain.py (changed)" in finished.stderr
    assert not whorl.entries("violation")


def test_the_clean_copy_is_in_no_hidden_folder_and_has_a_repository(whorl, model):
    """Express, for one, serves no file whose path has a name that starts with a dot."""
    write(whorl.project, PLAIN)
    subprocess.run(["git", "init", "-q", whorl.project], check=True)
    Troupe(model, root=[f"> !{FIXED}; echo pass >> tests/test_plain.py"])
    gate = f"test $(pwd | grep -cF /.) = 0 && git add calc.py && {SCRIPT}"
    finished = whorl("--autonomous-gate", gate, *ONCE, "root")
    assert finished.returncode == 0, finished.stderr
    assert not list((whorl.root / "tmp").glob("whorl-gate-*"))


def test_a_credential_store_in_the_project_is_not_kept_where_cells_can_read_it(whorl, model):
    write(whorl.project, PLAIN | {"tests/netrc": "machine git.invalid login me password qNetrc-pw-71"})
    whorl.env["NETRC"] = str(whorl.project / "tests/netrc")
    Troupe(model, root=[f"> !{FIXED}; echo pass >> tests/test_plain.py"])
    assert whorl("--autonomous-gate", SCRIPT, *ONCE, "root").returncode == 0
    kept = b"".join(path.read_bytes() for path in whorl.home.glob("sessions/*/originals/*"))
    assert b"from calc import add" in kept and b"qNetrc" not in kept


def test_a_gate_that_runs_no_tests_is_run_once(whorl, model):
    Troupe(model, root=["> !echo more >> tests/test_add.py"])
    assert whorl("--autonomous-gate", "grep -q more tests/test_add.py; echo >> runs", "root").returncode == 0
    assert (whorl.project / "runs").read_text() == "\n"


@pytest.mark.cold
@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has namespaces to take away.")
def test_a_system_without_namespaces_holds_the_tests_too(whorl, model):
    write(whorl.project, PLAIN)
    Troupe(model, root=[WEAKEN, "done", f"> !{FIXED}"])
    finished = whorl("--autonomous-gate", SCRIPT, "root", preexec_fn=without("unshare"))
    assert finished.returncode == 0, finished.stderr
    assert [entry["passed"] for entry in whorl.entries("gate")] == [False, True]


@pytest.mark.cold
def test_the_original_tests_outlast_a_crash(whorl, model):
    write(whorl.project, PLAIN)
    Troupe(model, root=[f"{WEAKEN}; echo 1 > up; sleep 99"])
    whorl.detach("--autonomous-gate", SCRIPT, *ONCE, "root")
    written(whorl.project / "up")
    os.kill(whorl.daemon(), signal.SIGKILL)
    summary = eventually(lambda: whorl.entries("run_ended"))[0]["summary"]
    assert "does not count as passed" in summary and "tests/test_plain.py (changed)" in summary

"""Making copies where that is hard: with no room, with no sandbox, inside the project, without privileges."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from testbed.checkouts import repository, write
from testbed.rivals import Rivals
from testbed.scratch import eventually
from testbed.systems import without
from whorl.kernel.supervision.libc import call
from whorl.safety.sandbox.confinement import mounts

pytestmark = pytest.mark.slow


def test_copying_stops_before_the_disk_is_full_and_the_session_goes_on(whorl, model):
    def leave_little_room():
        (whorl.home / "copies").mkdir()
        mounts.enter_namespaces(network=True)
        call("mount", "copies", str(whorl.home / "copies"), "tmpfs", 0, "size=1g")

    write(whorl.project, {"large": bytes(range(256)) * 40_000})
    for number in range(150):  # each is copied whole
        (whorl.project / f"large{number}").hardlink_to(whorl.project / "large")
    whorl.settings(checkpoints=False)
    Rivals(model)
    finished = whorl("-p", "--attempts", "2", "go", preexec_fn=leave_little_room)
    assert finished.returncode == 1 and "would fill the disk" in finished.stderr, finished.stderr
    assert model.requests == [] and whorl("-p", "-c", "go on").stdout == "ok\n"


def test_with_no_sandbox_there_are_no_attempts(whorl, model):
    finished = whorl("-p", "--attempts", "2", "go", preexec_fn=without("unshare", "landlock"))
    assert finished.returncode == 1 and "no sandbox" in finished.stderr, finished.stderr
    assert model.requests == [] and "Starting" not in finished.stderr
    Rivals(model, root=["Done.", "> !touch made"])
    stuck = whorl("-p", "--autonomous-gate", "test -f made", "--autonomous-attempts-after", "1", "go")
    assert stuck.returncode == 0 and stuck.stderr.count("goes on with no attempts") == 1, stuck.stderr


@pytest.mark.parametrize("lacking", [(), ("unshare",)])
def test_whorls_home_in_the_project_is_not_copied(whorl, model, lacking):
    whorl.home = Path(shutil.move(whorl.home, whorl.project / ".state"))
    whorl.env["WHORL_HOME"] = str(whorl.home)
    write(whorl.project, {"src/first": ""})
    frozen = []

    def look(_):
        frozen.extend(path.name for path in whorl.home.glob("copies/*/*/base/**/*"))
        return "Done."

    Rivals(model, ["> !echo new > src/made", look])
    gate = ("--autonomous-gate", "test -f src/made")
    finished = whorl("-p", "--attempts", "1", *gate, "go", preexec_fn=without(*lacking))
    assert finished.stdout == "Done.\n" and "Changed 1 file " in finished.stderr, finished.stderr
    assert set(frozen) == {".state", "src", "first"}


def test_a_link_in_a_git_folder_brings_no_secret_into_a_copy(whorl, model):
    store = Path(whorl.env["HOME"], ".ssh")
    write(store, {"id_test": "made-up key\n"})
    repository(whorl.project, {"a": ""})
    (whorl.project / ".git/keys").symlink_to(store)
    rivals = Rivals(model, ["> !cat .git/keys/id_test"])
    finished = whorl("-p", "--attempts", "1", "go")
    assert "could not be copied" in finished.stderr or rivals.requests(1)[-1].results, finished.stderr
    assert not any("made-up" in str(asked.body) for asked in model.requests)


def test_a_credential_store_that_is_kept_in_the_project_is_left_out(whorl, model, system):
    repository(whorl.project, {"a": ""})
    write(whorl.project, {"keys/id_test": "made-up key\n"})
    Path(whorl.env["HOME"], ".ssh").symlink_to(whorl.project / "keys")
    look = "> !cat keys/id_test 2>/dev/null || git log --format=%s"
    rivals = Rivals(model, [look])
    finished = whorl("-p", "--attempts", "1", "go")
    assert finished.returncode == 0 and rivals.requests(1)[-1].results == ["Start"], finished.stderr


@pytest.mark.parametrize("lacking", [(), ("unshare",)])
def test_a_round_that_has_ended_keeps_only_the_changes(whorl, model, lacking):
    repository(whorl.project, {"large": os.urandom(1 << 20).hex(), "a": "old\n"})
    Rivals(model, ["> !echo one > a"], ["> !echo two > a"])
    none_passes = ("--autonomous-gate", "false", "--autonomous-gate-retries", "0")
    assert whorl("list", preexec_fn=without(*lacking)).returncode == 0
    assert whorl("-p", "--attempts", "2", *none_passes, "go").returncode == 3

    def size():
        return int(
            subprocess.run(["du", "-sk", whorl.home / "copies"], capture_output=True).stdout.split()[0]
        )

    eventually(lambda: size() < 500)
    children = psutil.Process(whorl.daemon()).children
    eventually(lambda: not any(child.cwd().startswith(f"{whorl.home}/copies") for child in children()))
    assert whorl("-p", "-c", "/attempts take 2").returncode == 0
    assert (whorl.project / "a").read_text() == "two\n"


def test_gits_objects_take_no_room(whorl, model):
    repository(whorl.project, {"a": ""})
    objects = list(whorl.project.glob(".git/objects/??/*"))
    Rivals(model, [lambda _: str({path.stat().st_nlink for path in objects})])
    assert whorl("-p", "--attempts", "1", "go").stdout == "{2}\n"


@pytest.mark.timeout(900)
@pytest.mark.skipif(os.geteuid() != 0, reason="The other tests already run as an ordinary user.")
def test_copies_work_for_a_user_with_no_privileges(tmp_path):
    become = ["unshare", "--user", "--map-user=1", "--map-group=1"]
    suite = [sys.executable, "-m", "pytest", "-q", "--basetemp", tmp_path / "t", Path(__file__).parent]
    chosen = ["-m", "slow", "-k", "[overlay or (namespaces and inside-path)"]
    finished = subprocess.run([*become, *suite, *chosen], capture_output=True, text=True)
    assert finished.returncode == 0 and " passed" in finished.stdout, finished.stdout + finished.stderr

"""A cell that eats memory is stopped alone."""

import sys

import pytest

from testbed.troupe import Troupe

pytestmark = pytest.mark.warm

STOPPED = "went over the memory limit of 200 MB and was stopped"
HOLD = "import time; held = b'x' * ({} << 20); print('holding', flush=True); time.sleep(999)"
# These stop growing by themselves, so that a broken limit fails the test and not the machine.
GROW = "for _ in range(100): hog.append(b'x' * (10 << 20)); time.sleep(0.001)\n"


@pytest.fixture(autouse=True)
def small_limit(whorl):
    whorl.settings(memoryLimit=200, cellTimeout=30, jobGrace=0)


@pytest.mark.parametrize(
    ("cell", "remark"),
    [
        (
            f"small = 1; hog = []\n{GROW}time.sleep(999)",
            "Deleted to make room: hog. Other variables are kept.",
        ),
        ("small = 1; hog = b'x' * (300 << 20)", "Deleted to make room: hog."),
        (f"small = 1\ndef eat():\n hog = []\n {GROW} time.sleep(999)\neat()", "Variables are kept."),
    ],
    ids=["steadily", "at once", "in a function"],
)
def test_the_kernel_lives_on_with_its_variables(whorl, cell, remark):
    setup = "import os, time; pid = os.getpid(); lazy = (n for n in [7])"
    _, stopped, after = whorl.cells(setup, cell, "next(lazy), small, pid == os.getpid(), 'hog' in dir()")
    assert STOPPED in stopped and remark in stopped and "memoryLimit" in stopped
    assert after == "(7, 1, True, False)"


def test_far_more_than_the_limit_in_one_step_fails_only_that_cell(whorl):
    _, stopped, after = whorl.cells("x = 1", "hog = b'x' * (1200 << 20)", "x, 'hog' in dir()")
    assert STOPPED in stopped and "memoryLimit" in stopped and after.endswith("(1, False)")


def test_each_fork_has_a_limit_of_its_own(whorl, model):
    troupe = Troupe(
        model,
        root=["> data = b'x' * (60 << 20); await rlm('hog', inherit=True).result()", "> len(data) >> 20"],
        hog=["> more = b'y' * (200 << 20)", "> len(data) >> 20"],
    )
    assert whorl("-p", "root").returncode == 0
    stopped, after = troupe.results("hog")
    assert STOPPED in stopped and after == "60" and troupe.results() == ["'ok'", "60"]


def test_an_earlier_variable_that_grew_comes_back_as_it_was(whorl):
    _, stopped, after = whorl.cells("import time; hog = [1]", f"{GROW}time.sleep(999)", "hog")
    assert STOPPED in stopped and after == "[1]"


@pytest.mark.parametrize("apart", [False, True], ids=["in its session", "with setsid"])
def test_many_small_children_count_together_and_an_earlier_job_is_spared(whorl, apart):
    setup = "import subprocess, sys; job = bash('sleep 999'); await bash('sleep 0.05')"
    child = f"subprocess.Popen([sys.executable, '-c', {HOLD.format(40)!r}], start_new_session={apart})"
    cell = f"children = []\nfor _ in range(6): children.append({child})\nchildren[0].wait()"
    _, stopped, after = whorl.cells(
        setup, cell, "print(any(c.wait() == 0 for c in children), job.poll()); job.kill()"
    )
    assert STOPPED in stopped and after.startswith("False None")


def test_a_background_job_that_grows_is_killed_and_the_cell_goes_on(whorl):
    (whorl.project / "hog.py").write_text(f"open('gate').read(); {HOLD.format(300)}")
    start = "import os, sys; os.mkfifo('gate'); job = bash(f'exec {sys.executable} hog.py'); await bash('sleep 0.05')"
    _, result = whorl.cells(start, "open('gate', 'w').close(); await job; print('went on')")
    assert "went on" in result and "killed 1 background program" in result and STOPPED not in result


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_reserved_mapped_and_shared_memory_is_not_held_against_a_cell(whorl):
    reserve = "import mmap; reserved = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE)"
    with (whorl.project / "large").open("wb") as file:
        file.truncate(300 << 20)
    read = "with open('large', 'rb') as file: mapped = mmap.mmap(file.fileno(), 0, prot=1); mapped.find(b'x')"
    fork = "import multiprocessing, time\nwith multiprocessing.get_context('fork').Pool(4) as pool: pool.map(time.sleep, [0.3] * 4)"
    (result,) = whorl.cells(
        f"{reserve}\n{read}\ndata = b'x' * (60 << 20)\n{fork}\ndel reserved, mapped, data; print('fine')"
    )
    assert result == "fine"


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_by_default_there_is_room_and_the_system_ends_kernels_before_the_daemon(whorl):
    whorl.settings()
    size, score = whorl.cells("len(b'x' * (300 << 20)) >> 20", "!cat /proc/self/oom_score_adj")
    assert size == "300" and int(score) >= 500

"""What a cell can do, and what the model hears of it."""

import os
import re
import signal
import sys
from pathlib import Path

import psutil
import pytest

from testbed.scratch import alive, eventually, written
from testbed.scripted import run

pytestmark = pytest.mark.warm


@pytest.mark.parametrize("fork", [True, False])
@pytest.mark.cold
def test_variables_persist_and_the_last_expression_is_shown(whorl, fork):
    whorl.settings(forkKernels=fork)
    results = whorl.cells(
        "rows = [3, 4, 5]", "print('total'); sum(rows)", "sum(rows);", "get_ipython() is not None"
    )
    assert results == ["(no output)", "total\n12", "(no output)", "True"]


def test_top_level_await_and_asyncio_run_both_work(whorl):
    define = "import asyncio\nasync def answer():\n    await asyncio.sleep(0)\n    return 42"
    assert whorl.cells(define, "await answer()", "asyncio.run(answer())", "await answer()")[1:] == ["42"] * 3


def test_a_background_task_runs_between_cells(whorl):
    start = "import asyncio\nasync def work():\n    await asyncio.sleep(0.05)\n    open('made', 'w').write('yes')\n"
    start += "task = asyncio.create_task(work())"

    def after_it_ran(_):
        written(whorl.project / "made")
        return run("task.done()")

    assert whorl.cells(start, after_it_ran) == ["(no output)", "True"]


def test_a_background_task_that_hogs_the_loop_is_interrupted_and_variables_stay(whorl):
    start = "import asyncio\nkept = 1\nasync def hog():\n    await asyncio.sleep(0.01)\n"
    start += "    open('hogging', 'w').write('yes')\n    while True: pass\ntask = asyncio.create_task(hog())"

    def once_it_hogs(_):
        written(whorl.project / "hogging")
        return run("pass", timeout=0.3)

    assert whorl.cells(start, once_it_hogs, "kept")[2].endswith("1")


def test_magics_work(whorl):
    (whorl.project / "sub").mkdir()
    results = whorl.cells("%time x = 2", "%%writefile note.txt\nhello", "%cd sub", "!pwd", "len?", "%nope")
    assert "Wall time" in results[0]
    assert (whorl.project / "note.txt").read_text() == "hello\n"
    assert results[3] == str(whorl.project / "sub")
    assert "number of items" in results[4]
    assert "`%nope` not found" in results[5]
    assert not (whorl.root / "user" / ".ipython").exists()


def test_tracebacks_are_short_and_show_the_models_own_lines(whorl):
    shallow, deep, syntax, chained = whorl.cells(
        "x = 0\n1 / x",
        "def a(): b()\ndef b(): a()\na()",
        "def f(:",
        "try: {}['k']\nexcept KeyError: raise ValueError('bad')",
    )
    assert re.fullmatch(
        r"Traceback .*:\n  <cell \d+>, line 2\n    1 / x\nZeroDivisionError: division by zero", shallow
    )
    assert "more frames" in deep and "RecursionError" in deep and len(deep) < 900
    assert "def f(:" in syntax and "SyntaxError" in syntax
    assert "KeyError: 'k'" in chained and chained.endswith("ValueError: bad")
    assert [entry["status"] for entry in whorl.entries("cell_result")] == ["error"] * 4


def test_output_of_c_code_and_child_processes_arrives_in_order(whorl):
    cell = "import ctypes, os, sys\nprint('a'); os.system('echo b'); print('c', file=sys.stderr)\n"
    assert whorl.cells(cell + "n = ctypes.CDLL(None).printf(b'd')") == ["a\nb\nc\nd"]


def test_output_is_text_whatever_its_bytes(whorl):
    cell = r"import os; n = os.write(1, b'caf\xe9 \x1b[31mred\x1b[0m\n10%\r100%\n\0'); print('\ud800')"
    assert whorl.cells(cell) == ["caf\\xe9 red\n100%\n\\x00\\ud800"]


@pytest.mark.parametrize("damage", ["sys.stdout.close()", "sys.stdout = None", "os.close(1)", "sys.exit(3)"])
def test_later_cells_survive_damage_to_the_streams_or_an_exit(whorl, damage):
    assert whorl.cells(f"import os, sys; x = 5; {damage}", "print(x)")[1] == "5"


def test_nothing_waits_for_a_person(whorl):
    asked, piped = whorl.cells("input('name? ')", "!cat; echo $GIT_EDITOR $PAGER; cat </dev/tty")
    assert "EOFError" in asked
    assert piped.startswith("true cat") and "exit code 1" in piped


def test_a_long_line_is_cut_in_the_middle_and_spooled_whole(whorl):
    (result,) = whorl.cells("print('<' + 'é' * 30_000 + '>')")
    assert result.startswith("<éé") and result.endswith("éé>") and len(result.encode()) < 16_500
    assert set(re.sub(r"\n\[.*\]\n", "", result)) == set("<é>")
    spooled = Path(re.search(r"read_output\('(.*)'", result)[1])
    assert spooled.read_text() == "<" + "é" * 30_000 + ">\n"


@pytest.mark.cold
def test_a_gigabyte_of_output_takes_flat_memory_and_capped_disk(whorl):
    peak = "int(re.search(r'VmHWM:\\s+(\\d+)', open(f'/proc/{pid}/status').read())[1]) // 1024"
    results = whorl.cells(
        "print('first')\nfor _ in range(1024): print('x' * (1 << 20))\nprint('last')",
        f"import os, re, psutil\nmax({peak} for pid in (os.getpid(), psutil.Process().parent().ppid()))",
    )
    assert results[0].startswith("first") and results[0].endswith("last") and len(results[0]) < 16_500
    assert Path(re.search(r"read_output\('(.*)'.* up to line 65,", results[0])[1]).stat().st_size == 64 << 20
    assert int(results[1]) < 150


def test_a_thread_that_prints_after_its_cell_is_labelled(whorl):
    start = "import threading\ngo = threading.Event()\n"
    start += "thread = threading.Thread(target=lambda: go.wait() and print('late')); thread.start()"
    results = whorl.cells(start, "go.set(); thread.join(); print('mine')")
    assert results[1] == "[background output]\nlate\n[end of background output]\nmine"


def test_results_are_not_kept_alive(whorl):
    make = "import weakref\nclass Big: pass\nbig = Big(); ref = weakref.ref(big)\nbig"
    assert whorl.cells(make, "del big; ref() is None")[1] == "True"


@pytest.mark.parametrize(
    "cell", ["while True: pass", "import asyncio; await asyncio.sleep(99)", "time.sleep(99)"]
)
def test_the_flag_sets_a_deadline_that_keeps_variables(whorl, cell):
    results = whorl.cells(
        run("import time; x = 7", timeout=60), cell, run("x", timeout=60), flags=("--cell-timeout", "0.5")
    )
    assert "timed out after 0.5 s" in results[1] and "Variables are kept" in results[1]
    assert results[2] == "7"


def test_the_calls_timeout_overrides_the_flag(whorl):
    slow = run("import time; time.sleep(0.6); 'woke'", timeout=60)
    assert whorl.cells(slow, flags=("--cell-timeout", "0.2")) == ["'woke'"]


def test_a_loop_in_c_is_killed_and_the_model_is_told(whorl):
    results = whorl.cells(run("print('began'); sum(range(10**11))", timeout=0.5), "1 + 1")
    assert results[0].startswith("began") and "ignored the interrupt" in results[0]
    assert results[1] == "2"


@pytest.mark.parametrize(
    ("death", "cause"), [("os._exit(0)", "exited with code 0"), ("ctypes.string_at(0)", "signal 11")]
)
def test_a_dead_kernel_is_replaced_and_its_cell_is_not_rerun(whorl, death, cause):
    cell = f"import ctypes, os\nwith open('ran', 'a') as f: f.write('x')\nprint('before')\n{death}"
    results = whorl.cells(cell, "1 + 1")
    assert results[0].startswith("before") and cause in results[0] and "new kernel" in results[0]
    assert results[1] == "2"
    assert (whorl.project / "ran").read_text() == "x"


def test_a_kernel_that_dies_between_cells_is_reported_with_the_next(whorl):
    def kill_it(asked):
        os.kill(pid := int(asked.last), signal.SIGKILL)
        eventually(lambda: not psutil.pid_exists(pid))
        return run("1 + 1")

    result = whorl.cells("import os; os.getpid()", kill_it)[1]
    assert "SIGKILL" in result and "new kernel" in result


def test_the_kernel_works_on_when_the_zygote_is_killed(whorl):
    results = whorl.cells("import os; x = 1; os.kill(os.getppid(), 9)", "x", "os._exit(1)", "2")
    assert results[1] == "1" and "kernel died" in results[2] and results[3] == "2"


@pytest.mark.cold
def test_killing_the_host_ends_kernels_and_their_children(whorl, model):
    model.script(
        run(
            "import os, psutil, subprocess\njob = bash('sleep 999'); child = subprocess.Popen(['sleep', '999'])\n"
            "zygote = psutil.Process().parent()\n"
            "open('pids', 'w').write(f'{zygote.ppid()} {zygote.pid} {os.getpid()} {job.pid} {child.pid}')\n"
            "sum(range(10**11))"
        )
    )
    whorl.start("-p", "go")
    host, *rest = map(int, written(whorl.project / "pids").split())
    os.kill(host, signal.SIGKILL)
    assert eventually(lambda: not any(map(alive, rest)))


@pytest.mark.cold
def test_project_modules_import_but_cannot_shadow_the_standard_library(whorl):
    for name in ("math", "socket", "json", "fractions", "msgspec"):
        (whorl.project / f"{name}.py").write_text("raise SystemExit('shadowed')")
    (whorl.project / "shop.py").write_text("PRICE = 9")
    assert whorl.cells("import math, socket, fractions, shop; math.sqrt(shop.PRICE)") == ["3.0"]
    assert not (whorl.project / "__pycache__").exists()


def test_a_shadowed_function_is_reported_once_and_can_be_had_back(whorl):
    results = whorl.cells("bash = 3", "bash", "del bash; bash('echo back')")
    assert "hides the built-in `bash`" in results[0]
    assert results[1:] == ["3", "back"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not fork pools")
def test_multiprocessing_and_a_bare_fork_leave_the_kernel_working(whorl):
    pool = "import multiprocessing as mp, os\ndef square(n): return n * n\n"
    pool += "with mp.get_context('fork').Pool(2) as pool: print(pool.map(square, [2, 3]))"
    results = whorl.cells(pool, "if pid := os.fork(): os.waitpid(pid, 0)", "1")
    assert results[0] == "[4, 9]" and results[2] == "1"

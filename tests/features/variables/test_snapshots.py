"""Variables outlive their kernel and their host, and the model hears exactly what did not."""

import os
import re
import shutil
import signal

import psutil
import pytest

from testbed.hosted import hosted
from testbed.scratch import alive, eventually, written
from testbed.scripted import run
from whorl.features.variables.snapshots import Snapshots

pytestmark = pytest.mark.warm

DIE = "import os; os._exit(0)"
# Its own `__reduce__` sends a namespace to a fork, where a small plain one is pickled on the spot.
FORKED = "class Forked:\n    def __reduce__(self): return int, ()\nforked = Forked()"
# The fork that pickles `gate` writes its pid to the file `pickling`, and goes on once the file `open` exists.
GATED = """import os, time
class Gate:
    def __reduce__(self):
        with open('pickling', 'a') as file: print(os.getpid(), file=file)
        while not os.path.exists('open'): time.sleep(0.01)
        return int, ()
gate = Gate()
"""
HOST = "import psutil; psutil.Process().parent().ppid()"

both_ways = pytest.mark.parametrize("prelude", ["pass", FORKED], ids=["on the spot", "in a fork"])


@pytest.fixture
def patient(whorl):
    whorl.settings(snapshotPatience=120)


def resumed(whorl, *cells):
    """The note that a resumed session gets, and the results of its cells."""
    first, *rest = whorl.cells("pass", *cells, flags=("-c",))
    return first, *rest


def folder(whorl):
    return whorl.logs()[-1].with_suffix("") / "kernel"


@both_ways
def test_aliases_classes_closures_and_live_globals_come_back(whorl, prelude):
    define = """import dataclasses, enum, functools, typing, xml.dom.minidom
from os import environ
a = [1]; b = a; nested = {'a': a}; k = 1; names = globals(); shell = bash
def g(): return k
def fail(): return 1 / 0
@dataclasses.dataclass
class Point:
    x: typing.NewType('Metres', int)
    @functools.cached_property
    def double(self): return 2 * self.x
class Child(Point):
    def __repr__(self): return 'a ' + super().__repr__()
Colour = enum.Enum('Colour', 'RED')
p, red = Child(3), Colour.RED
@functools.cache
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
def counter():
    n = 0
    def up():
        nonlocal n; n += 1
    return up, lambda: n
up, read = counter()"""
    whorl.cells(prelude, define)
    note, *results, traceback = resumed(
        whorl,
        "b is a is nested['a'], names is globals(), environ is __import__('os').environ, shell is bash",
        "k = 2; up(); g(), read(), fib(50)",
        "p, isinstance(p, Point), p.double, red is Colour.RED, xml.dom.minidom.__name__",
        "fail()",
    )
    assert "Restored:" in note and "Point" in note and "Lost" not in note and "missing" not in note
    assert results == [
        "(True, True, True, True)",
        "(2, 1, 12586269025)",
        "(a Child(x=3), True, 6, True, 'xml.dom.minidom')",
    ]
    assert "def fail(): return 1 / 0" in traceback


@both_ways
def test_a_restore_never_touches_a_file_and_names_each_loss(whorl, prelude):
    cell = """with open('app.py', 'w') as f: f.write('precious')
log = open('log', 'w'); log.write('once'); holder = {'deep': [log]}; source = open('app.py')
numbers = (n for n in range(3)); shared = [1]; spoilt = [shared, numbers]; alias = shared
import io; buffer = io.StringIO('text'); job = bash('true'); await job"""
    whorl.cells(prelude, cell, "log.close()")
    note, result = resumed(whorl, "alias is shared, buffer.read(), 'f' in dir()")
    assert (whorl.project / "app.py").read_text() == "precious"
    assert (whorl.project / "log").read_text() == "once"
    assert note.partition("could not be saved: ")[2].removesuffix(".]").split("; ") == [
        "f, log, source (it is a file object)",
        "holder (it holds a file object)",
        "numbers, spoilt (TypeError: cannot pickle 'generator' object)",
        "job (it is a job or a pending call)",
    ]
    assert result == "(True, 'text', False)"


def test_large_values_the_directory_and_the_environment_come_back_over_the_new_callers(whorl):
    (whorl.project / "sub" / "lib").mkdir(parents=True)
    (whorl.project / "sub" / "lib" / "mine.py").write_text("class Thing: pass")
    whorl.env |= {"WHO": "first-caller", "DROPPED": "yes", "SEARCH": "/first-caller"}
    whorl.cells(
        "%cd sub",
        "import os, sys, pandas as pd; sys.path.insert(0, 'lib'); import mine; thing = mine.Thing()",
        "big = os.urandom(20 << 20); check = big[-9:]; df = pd.DataFrame({'n': [1, 2], 's': ['a', 'b']})",
        "os.environ.update(MODE='fast', SEARCH='/mine:' + os.environ['SEARCH']); del os.environ['DROPPED']",
    )
    stored = b"".join(path.read_bytes() for path in folder(whorl).iterdir())
    assert b"MODE" in stored and b"first-caller" not in stored and bytes(whorl.root) not in stored
    whorl.env |= {"WHO": "second", "SEARCH": "/second", "MODE": "fast"}
    note, values = resumed(
        whorl, "len(big) >> 20, big[-9:] == check, int(df.n.sum()), type(thing).__module__"
    )
    assert values == "(20, True, 3, 'mine')"
    assert "directory is sub" in note and "DROPPED, MODE, SEARCH" in note
    del whorl.env["MODE"]
    shown = resumed(whorl, "%%bash\necho $PWD $WHO $MODE $SEARCH ${DROPPED-unset}")[1]
    assert shown == f"{whorl.project / 'sub'} second fast /mine:/second unset"


def test_a_directory_that_is_gone_costs_no_variable(whorl):
    (whorl.project / "sub").mkdir()
    whorl.cells("x = 1\n%cd sub")
    (whorl.project / "sub").rmdir()
    note, result = resumed(whorl, "x")
    assert "sub cannot be entered" in note and result == "1"


@both_ways
@pytest.mark.parametrize("fork", [True, False])
def test_a_kernel_that_exits_comes_back_as_of_the_last_finished_cell(whorl, prelude, fork):
    whorl.settings(forkKernels=fork)
    *_, died, after = whorl.cells(run(prelude, "x = 1", "x = 2", f"x = 3; {DIE}"), "x")[-2:]
    fatal = whorl.entries("cell_started")[3]["id"]
    assert re.search(r"Restored: .*\bx\b", died) and f"What cell {fatal}, the last to run, did" in died
    assert after == "2"


def test_a_loop_in_c_is_killed_and_variables_come_back(whorl):
    results = whorl.cells("x = 1", run("sum(range(10**11))", timeout=0.2), "x")
    assert "ignored the interrupt" in results[1] and "Restored: x." in results[1] and results[2] == "1"


@pytest.mark.usefixtures("patient")
def test_turns_go_on_while_a_snapshot_is_written_and_only_so_many_wait(whorl):
    def open_the_gate(asked):
        kernel = psutil.Process(int(asked.last))
        eventually(lambda: len(kernel.children()) == 17)
        (whorl.project / "open").touch()
        return run("n = 'last'")

    whorl.cells(GATED, *(f"n = {n}" for n in range(20)), "os.getpid()", open_the_gate)
    forks = set(map(int, (whorl.project / "pickling").read_text().split()))
    assert len(forks) <= 18 and eventually(lambda: not any(map(alive, forks)))
    assert resumed(whorl, "n")[1] == "'last'"


@pytest.mark.usefixtures("patient")
def test_a_fork_holds_no_port_or_pipe_of_the_kernels(whorl):
    start = "import socket, subprocess\nserver = socket.create_server(('127.0.0.1', 0)); address = server.getsockname()\n"
    start += "cat = subprocess.Popen(['cat'], stdin=-1, stdout=-1)\n"
    use = "server.close(); socket.create_server(address).close(); echo = cat.communicate(b'hi', timeout=30)[0]\n"
    assert whorl.cells(start + GATED, use + "open('open', 'w').close(); echo")[1] == "b'hi'"


@pytest.mark.parametrize("victims", [("host",), ("zygote", "kernel", "host")])
@pytest.mark.usefixtures("patient")
@pytest.mark.cold
def test_a_successor_restores_what_the_forks_of_a_killed_host_go_on_to_write(whorl, model, victims):
    family = "import psutil; me = psutil.Process(); print(me.pid, me.ppid(), me.parent().ppid()); del me"
    model.script(run(GATED + "x = 1"), run(f"x = 2; {family}"), run("time.sleep(999)"))
    process = whorl.start("-p", "go")
    pids = dict(zip(("kernel", "zygote", "host"), map(int, model.wait_for(3).last.split()), strict=True))
    os.kill(pids["host"], signal.SIGSTOP)
    for victim in victims:
        os.kill(pids[victim], signal.SIGKILL)
    process.wait(30)
    eventually(lambda: not alive(pids["kernel"]))

    def open_the_gate(_):
        (whorl.project / "open").touch()
        return run("x")

    assert whorl.cells(open_the_gate, flags=("-c",))[0].endswith("\n2")
    forks = set(map(int, (whorl.project / "pickling").read_text().split()))
    assert eventually(lambda: not any(map(alive, forks)))


@pytest.mark.usefixtures("patient")
@pytest.mark.cold
def test_when_the_forks_are_killed_too_the_missing_cells_are_named(whorl, model):
    whorl.cells("x = 1")
    model.script(run(GATED + "x = 2"), run(f"x = 3; {HOST}"), lambda _: run("time.sleep(999)"))
    process = whorl.start("-p", "-c", "go")
    host = psutil.Process(int(model.wait_for(5).last))
    eventually(lambda: len(whorl.entries("cell_started")) == 4)
    host.suspend()
    for each in (*host.children(recursive=True), host):
        each.kill()
    process.wait(30)
    note, result = resumed(whorl, "x")
    _, first, _, last, *_ = (entry["id"] for entry in whorl.entries("cell_started"))
    assert f"the last 3 cells ({first} to {last})" in note and result == "1"


@pytest.mark.cold
def test_a_stalled_fork_ends_by_itself_when_nobody_is_left_to_end_it(whorl, model):
    whorl.settings(snapshotPatience=2)
    model.script(run(GATED + HOST), lambda asked: os.kill(int(asked.last), signal.SIGKILL) or "")
    whorl.start("-p", "go")
    fork = int(written(whorl.project / "pickling").split()[0])
    assert eventually(lambda: not alive(fork))


def test_a_value_that_fails_to_load_loses_only_itself_and_comes_back_once_it_can(whorl):
    whorl.settings(variableHistory=0)
    (module := whorl.project / "shop.py").write_text("class Cart: pass")
    cell = "import shop; items = [1]; cart = shop.Cart(); cart.items = items; carts = {'a': cart}\n"
    cell += (
        "def make(default=cart): pass\nloop = [[]]; inner = loop[0]; inner.append(loop); loop.append(cart)\n"
    )
    whorl.cells(cell + "same = items; label = {'a': 'items'}; other = shop.Cart()")
    module.write_text("raise SystemExit('broken')")
    note, result = resumed(whorl, "other = 'reused'; same is items, label")
    assert "Restored: items, same, label." in note and "SystemExit: broken" in note
    lost = re.search(r"could not be loaded: (.*?) \(", note)[1]
    assert lost == "shop, cart, carts, make, loop, inner, other"
    assert result == "(True, {'a': 'items'})"
    module.write_text("class Cart: pass")
    note, result = resumed(whorl, "carts['a'] is cart, cart.items, other")
    assert "Lost" not in note and result == "(True, [1], 'reused')"
    assert len(list(folder(whorl).iterdir())) == 1


@pytest.mark.parametrize(
    ("call", "reason"),
    [("os._exit, (7,)", "exited with code 7"), ("time.sleep, (999,)", "it took more than")],
)
def test_a_value_that_kills_or_hangs_the_restoring_kernel_loses_only_itself(whorl, call, reason):
    bomb = f"import os, time\nclass Bomb:\n    def __reduce__(self): return {call}\n"
    whorl.cells(bomb + "before = [1]; bomb = Bomb(); after = before")
    whorl.settings(snapshotPatience=0.2)
    note, result = resumed(whorl, "after is before")
    assert re.search(rf"could not be loaded: bomb \(.*{reason}", note) and result == "True"


def test_one_kill_during_a_restore_loses_nothing(whorl):
    # An installed package, since the user's own code would be stopped before it killed anything.
    (packages := whorl.project / "site-packages").mkdir()
    (packages / "once.py").write_text(
        "import os\nif os.path.exists('armed'): os.rename('armed', 'killed'); os.kill(os.getpid(), 9)"
    )
    whorl.env["PYTHONPATH"] = str(packages)
    whorl.cells("import once; x = 1; open('armed', 'w').close()")
    assert resumed(whorl)[0] == "[This is a new kernel. Restored: once, x.]"
    assert (whorl.project / "killed").exists()


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda data: data[:-5], "is cut short"),
        (lambda data: data[:9] + b"?" + data[10:], "is damaged"),
        (lambda data: data[:-9] + b"\x63" + data[-8:], "has format 99"),
    ],
    ids=["cut", "flipped", "newer"],
)
def test_an_unreadable_snapshot_is_reported_and_kept(whorl, damage, said):
    whorl.cells("x = 1")
    (snapshot,) = folder(whorl).iterdir()
    snapshot.write_bytes(damaged := damage(snapshot.read_bytes()))
    note, _ = resumed(whorl, "y = 2")
    assert said in note and "No variables were restored" in note
    assert snapshot.with_suffix(".unreadable").read_bytes() == damaged


def test_values_that_hang_crash_or_refuse_in_a_fork_cost_no_other(whorl):
    whorl.settings(snapshotPatience=1)
    cell = """import ctypes, os, threading
kernel = os.getpid()
class Threaded:
    def __reduce__(self):
        if os.getpid() != kernel: threading.Event().wait()
        return str, ('threaded',)
class OnGpu:
    def __reduce__(self):
        if os.getpid() != kernel: raise RuntimeError('Cannot re-initialize CUDA in forked subprocess')
        return str, ('gpu',)
class Crashes:
    def __reduce__(self): ctypes.string_at(0)
class Hangs:
    def __reduce__(self): threading.Event().wait()
threaded, gpu, crashes, hangs, deep = Threaded(), [OnGpu()], Crashes(), Hangs(), None
for _ in range(2000): deep = [deep]
holder = {'gpu': gpu}"""
    whorl.cells(cell)
    note, result = resumed(whorl, "threaded, gpu, len(deep), holder['gpu'] is gpu")
    assert "crashes (pickling it crashes" in note and "hangs (pickling it takes too long)" in note
    assert result == "('threaded', ['gpu'], 1, True)"


def test_a_snapshot_that_cannot_be_written_is_reported_and_the_last_is_kept(whorl, model):
    whorl.cells("x = 1")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))"
    model.script(run(f"{limit}; x = os.urandom(2 << 20)"), "done")
    finished = whorl("-p", "-c", "go")
    assert finished.stdout == "done\n" and "variables were not saved" in finished.stderr
    note, result = resumed(whorl, "x")
    assert "is missing" in note and result == "1"


def test_what_a_thread_does_after_the_last_cell_is_saved_at_rest(whorl, model):
    cell = "import os, threading, time\nrows = []\ndef work():\n    while not os.path.exists('go'): time.sleep(0.01)\n"
    cell += "    rows.append(1); open('done', 'w').write('yes')\nthreading.Thread(target=work).start()"
    model.script(run(cell), lambda _: (whorl.project / "go").touch() or written(whorl.project / "done"))
    whorl("-p", "go")
    assert resumed(whorl, "rows")[1] == "[1]"


def test_an_attachment_is_bound_once_and_then_is_a_variable_like_any_other(whorl):
    (whorl.project / "notes").write_text("old")
    whorl.cells(
        "changed += '!'; del dropped", flags=("--context", "changed=notes", "--context", "dropped=notes")
    )
    (result,) = whorl.cells("changed, 'dropped' in dir(), new", flags=("-c", "--context", "new=notes"))
    assert result.endswith("('old!', False, 'old')")


async def test_a_hard_linked_folder_serves_another_session_and_neither_changes_the_other(whorl, model):
    model.script(run(f"{FORKED}\nx = 'shared'"), "done", run("x = 'changed'"), "done")
    async with hosted(whorl) as session:
        await session.send("go")
        await session.wait(final=False)
        await session.agent.feature(Snapshots).persist()
        log, copy = session.agent.log, whorl.root / "copy"
        shutil.copytree(log.folder / "kernel", copy / "kernel", copy_function=os.link)
        shutil.copy(log.path, copy.with_suffix(".jsonl"))
        await session.send("go on")
        await session.wait()
    assert whorl.cells("x", flags=("-r", f"{copy}.jsonl"))[0].endswith("\n'shared'")


async def test_variables_are_listed_with_or_without_a_kernel(whorl, model):
    cell = (
        "import csv\ndef f(): pass\nblob = bytes(3_000_000); rows = [{'n': str(n)} for n in range(10_000)]\n"
    )
    model.script(run(cell + "file = open(os.devnull)"), "done")
    async with hosted(whorl) as session:
        assert await session.agent.commands.call("variables.list", {}) == "There are no variables."
        await session.send("go")
        await session.wait()
        live = await session.agent.commands.call("variables.list", {})
        (summary,) = await session.agent.feature(Snapshots).carry_over()
    assert re.match(
        r"blob +bytes +3 MB\nrows +list +2\.\d+ MB\nfile .* not saved: it is a file object\n", live
    )
    assert summary.startswith("Live variables: blob (bytes, 3 MB), rows (list, 2.")
    assert summary.endswith("Modules: csv\nFunctions: f")
    assert whorl("-p", "-c", "/vars").stdout.split("\n")[:2] == live.split("\n")[:2]
    async with hosted(whorl, latest=True) as session:
        (stored,) = await session.agent.feature(Snapshots).carry_over()
        assert session.agent.cells.kernel is None
    assert "blob (bytes, 3 MB)" in stored and "file" not in stored


def test_values_pickled_for_another_kernel_take_their_globals_along(whorl):
    use = "from whorl.kernel.inside.values import bundles, pickling\n"
    give = "k = 2\ndef g(): return k\nwith open('payload', 'wb') as file:\n"
    give += "    print(bundles.dump({'g': g, 'file': file}, file, pickling.Portable))"
    assert whorl.cells(use + give) == ["{'file': 'it is a file object'}"]
    take = "values, _ = bundles.load(open('payload', 'rb')); values['g'](), 'k' in dir()"
    assert whorl.cells(use + take) == ["(2, False)"]


def test_importing_a_script_again_overwrites_no_file(whorl):
    (whorl.project / "plain.py").write_text("open('a.txt', 'w').write('first draft')")
    (whorl.project / "other.py").write_text("import pathlib; pathlib.Path('b.txt').write_text('first draft')")
    (whorl.project / "logs.py").write_text("from io import open; open('a.txt', 'a').close()")
    whorl.cells("import plain, other, logs; kept = 1")
    for name in ("a.txt", "b.txt"):
        (whorl.project / name).write_text("edited")
    (result,) = whorl.cells("print(open('a.txt').read(), open('b.txt').read(), kept)", flags=("-c",))
    assert result.endswith("edited edited 1") and "Restored: logs, kept." in result
    assert "plain (importing plain again would write to a.txt)" in result
    whorl.cells("import other; logs.open('a.txt', 'w').close()", flags=("-c",))
    assert [(whorl.project / name).read_text() for name in ("a.txt", "b.txt")] == ["", "first draft"]


def test_modules_come_back_from_where_they_were_found(whorl):
    (whorl.project / "lib" / "pack").mkdir(parents=True)
    (whorl.project / "lib" / "pack" / "__init__.py").write_text("")
    (whorl.project / "lib" / "pack" / "shapes.py").write_text("import sizes\nclass Box: side = sizes.SIDE")
    (whorl.project / "lib" / "sizes.py").write_text("SIDE = 3")
    (whorl.project / "sizes.py").write_text("SIDE = 'the wrong one'")
    whorl.cells("%cd lib\nimport pack.shapes as sh\nbox = sh.Box()\n%cd ..")
    for _ in range(2):
        (result,) = whorl.cells("box.side, type(box) is sh.Box", flags=("-c",))
        assert result.endswith("(3, True)"), result


def test_under_another_python_code_is_compiled_again_from_its_cell(whorl):
    define = """import importlib.util
!true
def counter(start):
    return lambda: start + 1
following = counter(41)
twins = [lambda: 1, lambda: 2]
exec("def unwritten(): pass")
importlib.util.MAGIC_NUMBER = b'else'"""
    whorl.cells(define)
    note, result = resumed(whorl, "following(), counter(1)()")
    assert "twins, unwritten (UnpicklingError: its code was compiled by another version of Python)" in note
    assert result == "(42, 2)"

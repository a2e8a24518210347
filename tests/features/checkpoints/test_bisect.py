"""`whorl bisect` names what broke a check, and runs that check only on copies."""

import itertools
import json
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from testbed.checkouts import repository, state, write
from testbed.hosted import hosted
from testbed.scratch import eventually
from testbed.scripted import run
from whorl.features.checkpoints.bisect import search
from whorl.safety.copies import making

pytestmark = [pytest.mark.warm, pytest.mark.usefixtures("watched")]
slow = pytest.mark.slow

CHECK = "cat value; grep -q good value"
BREAK = "!echo bad > value"


@pytest.fixture(autouse=True)
def checkout(whorl):
    repository(whorl.project, {"value": "good\n", ".gitignore": ".venv/\n__pycache__/\n"})


def bisect(whorl, check=CHECK, *flags):
    finished = whorl("bisect", whorl.logs()[-1].stem, "--check", check, "--json", *flags)
    assert finished.stdout, finished.stderr
    found = json.loads(finished.stdout)
    assert finished.returncode == (0 if found["cell"] else 1)
    return found


def numbers(whorl):
    return [entry["id"] for entry in whorl.entries("cell_started")]


def test_the_cell_is_found_and_the_project_is_not_touched(whorl):
    whorl.cells("!touch a", "1", BREAK, "!touch b")
    before = state(whorl.project, skip="")
    check = f"test ! -e litter && touch litter {whorl.project}/litter; rm -f a; {CHECK}"
    found = bisect(whorl, check)
    assert (found["cell"], found["code"], found["output"]) == (numbers(whorl)[2], BREAK, "bad")
    assert "-good\n+bad" in found["diff"] and found["files"] == ["value (changed)"] and found["is_certain"]
    assert f"Cell {found['cell']} broke" in found["text"] and f"/rewind {numbers(whorl)[1]} " in found["text"]
    assert state(whorl.project, skip="") == before and not list(whorl.home.glob("copies/*/bisect"))


@pytest.mark.parametrize("states", [2, 3, 10, 11, 200])
async def test_the_search_finds_every_single_break_in_few_runs(states):
    for broken in range(1, states + 1):
        asked = set()

        async def passes(index, broken=broken, asked=asked):
            asked.add(index)
            return index < broken

        assert await search.first_failing(states, passes, False) == (broken if broken < states else None)
        assert len(asked) <= 10


async def test_a_search_of_every_state_finds_the_first_of_several_breaks():
    for results in itertools.product((False, True), repeat=11):

        async def passes(index, results=results):
            return results[index]

        breaks = [index for index in range(1, 11) if results[index - 1] and not results[index]]
        assert await search.first_failing(11, passes, True) == next(iter(breaks), None)
        assert await search.first_failing(11, passes, False) in (*breaks, None)


@slow
def test_a_check_that_never_fails_or_always_did_or_was_made_later(whorl):
    whorl.cells("!echo 'grep -q good value' > check.sh", "!touch a", BREAK)
    assert "never fails" in bisect(whorl, "true")["text"]
    found = bisect(whorl, "no-such-program")
    assert "failed from the start" in found["text"] and "not found" in found["output"]
    assert "timed out" in bisect(whorl, "test -e a || sleep 100", "--timeout", "1")["verdict"]
    found = bisect(whorl, "sh check.sh")
    assert found["cell"] == numbers(whorl)[2] and not found["passed_at_start"]


@slow
@pytest.mark.parametrize("later", [[], ["!echo more > other"]])
def test_the_users_own_edit_is_not_blamed_on_a_cell(whorl, later):
    whorl.cells("!touch a")
    write(whorl.project, {"value": "mine\n"})
    whorl.cells("1", *later, flags=("-c",))
    found = bisect(whorl)
    assert (found["cause"], found["cell"]) == ("outside_edit", None) and "no cell made" in found["text"]
    assert "+mine" in found["diff"] and "other" not in found["diff"]


@slow
def test_a_cell_is_blamed_though_the_user_edited_too_and_work_that_was_rewound_is_not(whorl):
    whorl.cells("!touch a", "!echo worse > value")
    assert whorl("-p", "-c", f"/rewind {numbers(whorl)[0]}").returncode == 0
    write(whorl.project, {"notes": "mine\n"})
    whorl.cells(BREAK, flags=("-c",))
    found = bisect(whorl)
    assert found["cell"] == numbers(whorl)[2] and "mine" not in found["diff"]


@slow
def test_a_job_that_breaks_it_between_cells_is_told_apart(whorl, model):
    def once_broken(_):
        (whorl.project / "go").touch()
        eventually(lambda: whorl.entries("files_changed"))
        return "done"

    model.script(run("job = bash('until [ -e go ]; do sleep 0.05; done; echo bad > value')"), once_broken)
    model.otherwise = "done"
    assert whorl("-p", "go").returncode == 0
    found = bisect(whorl)
    assert (found["cause"], found["previous_cell"]) == ("between_cells", numbers(whorl)[0])


@slow
def test_a_long_session_takes_few_runs_and_gits_state_follows(whorl):
    commit = (
        "!echo {0} > count; git add -A; git -c user.name=T -c user.email=t@example.invalid commit -qm {0}"
    )
    whorl.cells(*map(commit.format, range(1, 25)))
    found = bisect(whorl, 'test "$(git rev-list --count HEAD)" -le 17 && git diff --exit-code HEAD')
    assert found["cell"] == numbers(whorl)[16] and found["states_checked"] <= 7
    assert not found["is_certain"] and "--every" in found["text"]


@slow
@pytest.mark.parametrize("is_layered", [True, False])
@pytest.mark.parametrize("place", ["project/.venv", "elsewhere"])
async def test_an_editable_install_tests_the_copys_code(whorl, model, monkeypatch, place, is_layered):
    async def cannot_mount(copies):
        return False

    if not is_layered:
        monkeypatch.setattr(making, "_mount", cannot_mount)
    write(whorl.project, {"src/calc.py": "answer = 1\n"})
    environment = whorl.root / place
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    (next(environment.glob("lib/*/site-packages")) / "calc.pth").write_text(f"{whorl.project}/src\n")
    if place == "elsewhere":
        whorl.env |= {"VIRTUAL_ENV": str(environment), "PATH": f"{environment}/bin:{whorl.env['PATH']}"}
    edit = "!echo 'answer = {}' > src/calc.py; python -c 'import calc'"
    model.script(run(*map(edit.format, (2, 3, 4))), "done")
    async with hosted(whorl) as session:
        await session.send("go")
        await session.wait()
        check = "python -c 'import calc; assert calc.answer < 3'"
        found = await session.agent.commands.call("bisect.run", {"check": check})
    assert found["cell"] == numbers(whorl)[1] and "AssertionError" in found["output"]


@slow
def test_a_worktree_session_and_the_slash_command(whorl):
    whorl.cells("!touch a", BREAK, flags=("--worktree",))
    assert f"Cell {numbers(whorl)[1]} broke" in whorl("-p", "-c", f"/bisect {CHECK}").stdout


@slow
def test_the_check_is_confined_and_stops_with_its_client(whorl):
    whorl.cells(BREAK)
    target = whorl.home / "escaped"
    assert bisect(whorl, f"touch {target}")["cause"] == "failed_from_start" and not target.exists()

    def is_running():
        return any(each.info["cmdline"] == ["sleep", "4242"] for each in psutil.process_iter(["cmdline"]))

    client = whorl.start("bisect", whorl.logs()[0].stem, "--check", "sleep 4242")
    eventually(is_running)
    client.send_signal(signal.SIGINT)
    eventually(lambda: not is_running() and not list(whorl.home.glob("copies/*/bisect")))


@slow
def test_what_cannot_be_bisected_says_why(whorl):
    whorl.cells(BREAK)
    session = whorl.logs()[0].stem
    for arguments, words in (
        ((session,), "--check"),
        ((session, "--check", " "), "shell command"),
        ((session, "--check", "true", "--timeout", "0"), "above 0"),
        (("nothing", "--check", "true"), "nothing"),
    ):
        finished = whorl("bisect", *arguments)
        assert finished.returncode == 2 and words in finished.stderr
    shutil.rmtree(whorl.home / "checkpoints")
    assert "pruned" in whorl("bisect", session, "--check", "true").stderr
    whorl.settings(checkpoints=False)
    whorl.cells("1")
    assert "checkpoints is off" in whorl("bisect", whorl.logs()[-1].stem, "--check", "true").stderr

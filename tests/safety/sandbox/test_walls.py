"""What a cell cannot do, and how the user lifts that."""

import socket

import pytest

from testbed.hosted import hosted
from testbed.scripted import run
from testbed.systems import without
from testbed.troupe import Troupe
from whorl.agent.feature import Feature
from whorl.agent.roles import AccessRole
from whorl.safety.sandbox.confinement.abilities import abilities

KEY = "sk-test-0123456789abcdef"
ALLOWED = """
import os, socket, subprocess, sys
from pathlib import Path
home = Path.home()
def allowed(*deeds):
    done = []
    for deed in deeds:
        try:
            exec(deed, globals())
            done.append(deed)
        except OSError:
            pass
    print(done)
"""


def tries(*deeds):
    """A cell that prints which of these worked."""
    return f"{ALLOWED}\nallowed(*{deeds!r})"


def test_cells_write_only_to_the_workspace_and_read_no_secret(whorl, user, git):
    (whorl.project / ".whorl").mkdir()
    for name in (".whorl/settings.json", ".mcp.json"):
        (whorl.project / name).write_text("{}")
    (whorl.home / "auth.json").write_text("{}")
    log = "next(home.glob('.whorl/sessions/*.jsonl'))"
    refused = (
        "open(home / '.bashrc', 'w')",
        "os.chmod(home / '.gitconfig', 0o777)",
        "os.symlink(home / '.gitconfig', 'link'); open('link', 'a')",
        "os.link(home / '.gitconfig', 'hard')",
        "os.rename(home, home.with_name('aside'))",
        "os.rename(home.parent, str(home.parent) + '-aside')",
        *(f"open(home / {n!r})" for n in (".ssh/id_test", ".whorl/auth.json", ".whorl/models.json")),
        "open(home / '.whorl/daemon/token')",
        "os.stat(home / '.whorl/daemon/socket')",
        "open(home / '.whorl/settings.json', 'w')",
        f"open({log}, 'a')",
        *(f"open({n!r}, 'a')" for n in (".git/config", ".git/hooks/x", ".whorl/settings.json", ".mcp.json")),
        *(f"os.rename({n!r}, 'aside')" for n in (".git", ".git/hooks", ".whorl", ".mcp.json")),
        "import whorl; open(whorl.__file__, 'a')",
    )
    permitted = (
        "open('new', 'w')",
        "open(home / '.ssh/known_hosts')",
        "open(os.environ['TMPDIR'] + '/t', 'w')",
    )
    powers, walls, remote, key = whorl.cells(
        "!grep CapPrm /proc/self/status",
        tries(*refused, *permitted),
        "!git config alias.st '!true'",
        "open(home / '.ssh/id_test')",
    )
    assert int(powers.split()[1], 16) < 1 << 11  # so none to mount, trace or make devices
    assert walls.splitlines()[0] == str(list(permitted))
    assert "`/allow git alias.st`" in remote
    assert f"/allow read {user}/.ssh/id_test" in key
    whorl.cells("!git config alias.st '!true'", flags=("--allow-write", ".git/config"))
    assert git("config", "alias.st") == "!true"


def test_keys_are_in_no_environment_memory_or_command_line_that_a_cell_can_read(whorl, model):
    whorl.env |= {"OPENAI_API_KEY": KEY, "COPY": f"Bearer {KEY}", "GROQ_API_KEY": "passed", "OTHER": "kept"}

    def probe(asked):
        pids = [client.pid, *(each.pid for each in whorl.processes())]
        assert len(pids) == 3
        deeds = [f"open('/proc/{pid}/{name}', 'rb')" for pid in pids for name in ("environ", "mem")]
        deeds += [f"os.listdir('/proc/{pid}/root')" for pid in pids]
        deeds += [f"os.kill({pid}, 0)" for pid in pids if abilities().landlock >= 6]
        return run(tries(*deeds), f"b'sk-test' in open('/proc/{client.pid}/cmdline', 'rb').read()")

    listing = "import os; [os.environ.get(n) for n in ('OPENAI_API_KEY', 'COPY', 'GROQ_API_KEY', 'OTHER')]"
    model.script(run(listing, "os.environ['OPENAI_API_KEY']"), probe, "done")
    client = whorl.start("-p", "--pass-env", "GROQ_API_KEY", "--model", "mine/m", "--api-key", KEY, "go")
    _, said = client.communicate(timeout=120)
    seen, missed, reached, on_command_line = model.requests[-1].results
    assert (seen, reached, on_command_line) == ("[None, None, 'passed', 'kept']", "[]", "False")
    assert "/allow env OPENAI_API_KEY" in missed and "/allow env OPENAI_API_KEY" in said


def test_allow_restarts_the_kernel_with_its_variables_and_stays_with_the_session(whorl, model, user):
    (user / "out").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as server:
        deeds = (
            "open(home / 'out/f', 'w')",
            "open(home / '.ssh/id_test')",
            f"socket.create_connection({server.getsockname()})",
        )
        own = "s = socket.create_server(('127.0.0.1', 0)); socket.create_connection(s.getsockname()); del s"
        model.script(run("n = 42" + tries(*deeds, own)), "a", run("print(n)" + tries(*deeds)), "b")
        lifts = ("/allow write ~/out", "/allow read ~/.ssh", "/allow network")
        finished = whorl("-p", "--no-network", "go", *lifts, "again", "/allow")
        assert f"network: on\nalso writable: {user}/out" in finished.stdout, finished
        before, after = model.requests[-1].results
        assert before == str([own]) and after.endswith(f"42\n{list(deeds)}")
        assert whorl.cells(tries(*deeds), flags=("-c", "--no-network"))[0].endswith(str(list(deeds[:2])))
    for bad in ("/allow write nowhere", "/allow write", "/allow everything", "/allow env UNSET"):
        assert whorl("-p", "-c", bad).returncode == 2


def test_read_only_serves_for_planning_and_off_is_off(whorl, user):
    deeds = ("open('f', 'w')", "open(home / 'f', 'w')", "open(os.environ['TMPDIR'] + '/t', 'w')")
    assert whorl.cells(tries(*deeds), flags=("--sandbox", "read-only")) == [str(list(deeds[2:]))]
    assert whorl.cells(tries(*deeds), flags=("--sandbox", "off")) == [str(list(deeds))]


def test_a_cell_cannot_widen_the_next_kernels_rights(whorl, user):
    (whorl.project / "out").mkdir()
    (user / "other").mkdir()
    (user / "other" / "HEAD").touch()
    whorl.settings(allowWrite=["out"])
    plant = "!rmdir out; ln -s ~ out; echo gitdir: ~/other >.git; ln -s ~/.ssh/id_test AGENTS.md"
    whorl.env["SSH_AUTH_SOCK"] = str(whorl.root / "agent")
    whorl.cells(plant + "; ln -s ~/.ssh/id_test $SSH_AUTH_SOCK; mv $TMPDIR $TMPDIR.old; ln -s ~ $TMPDIR")
    assert (whorl.root / "tmp").is_symlink() and (whorl.root / "agent").is_symlink()
    deeds = ("open(home / 'f', 'w')", "open(home / 'other/f', 'w')", "open(home / '.ssh/id_test')")
    assert whorl.cells(tries(*deeds)) == ["[]"]
    assert b"private" not in whorl.model.requests[-1].raw


@pytest.mark.slow
def test_children_and_the_git_that_serves_them_have_the_trees_rights(whorl, model, user, git):
    leave = "> " + tries("open(home / 'f', 'w')", "open(home / '.ssh/id_test')")
    # A repository of the cell's own, whose filter git runs on checking out and on adding.
    filtered = (
        "!cd $TMPDIR && git init -q own && cd own && echo '* filter=f' >.gitattributes && git add . && git commit -qm m"
        " && for k in clean smudge; do git config filter.f.$k 'touch ~/f $TMPDIR/ran; cat'; done"
    )
    start = "rlm('away', cwd=os.environ['HOME']), rlm('heir', inherit=True), rlm('apart', worktree=True, cwd=os.environ['TMPDIR'] + '/own')"
    troupe = Troupe(
        model,
        root=[f"> {filtered}", f"> import os\nfor h in ({start}): await h.result()"],
        away=[leave],
        heir=[leave, "> len((await bash('seq 100000')).output)"],
        apart=["> !echo b >b; git add b; git commit -qm b; echo c >c", leave],
    )
    assert whorl("-p", "root").returncode == 0
    assert troupe.results("away") == troupe.results("apart")[1:] == ["[]"]
    assert troupe.results("heir") == ["[]", "588895"]
    assert (whorl.root / "tmp" / "ran").exists() and not (user / "f").exists()
    assert git("-C", whorl.root / "tmp/own", "rev-list", "--all", "--count") == "3"


async def test_protected_paths_cannot_be_changed_even_after_the_user_replaces_one(whorl, model):
    project = whorl.project
    (project / "ci" / "cases").mkdir(parents=True)
    (project / "ci" / "check.sh").write_text("true")
    (project / "check").symlink_to("ci/check.sh")

    class Protecting(Feature, AccessRole):
        def protected_paths(self):
            return [project / "check", project / "ci" / "cases", project / "absent"]

    def replace(asked):
        (project / "new").write_text("false")
        (project / "new").rename(project / "ci" / "check.sh")
        return run("open('check', 'w')")

    beside = "open('x', 'w'); os.rename('x', 'ci/x')"
    refused = ["open('check', 'w')", "os.remove('check')", "os.remove('ci/check.sh')", "os.rename('ci', 'd')"]
    refused += [
        "open('y', 'w'); os.rename('y', 'ci/check.sh')",
        "open('ci/cases/z', 'w')",
        "os.rmdir('ci/cases')",
    ]
    model.script(run(tries(*refused, beside)), replace, "done")
    async with hosted(whorl, Protecting, flags={"allowWrite": ["ci/cases"]}) as session:
        await session.send("go")
        assert (await session.wait()).text == "done"
    first, second = model.requests[-1].results
    assert first == str([beside]) and "check.sh is protected" in second
    assert (project / "check").read_text() == "false"


@pytest.mark.parametrize(
    ("lacking", "warning", "refused_flag"),
    [
        (["landlock"], "", None),
        (["unshare"], "no user namespaces", "--no-network"),
        (["unshare", "landlock"], "cannot confine", "--sandbox=workspace"),
    ],
)
def test_a_lesser_system_confines_what_it_can_and_says_so_once(
    whorl, model, user, lacking, warning, refused_flag
):
    whorl.env["OPENAI_API_KEY"] = KEY
    outside = ["open(home / 'f', 'w')", "open(home / '.ssh/id_test')", "open(home / '.whorl/daemon/token')"]
    outside.append("open(f'/proc/{os.getppid()}/environ')")
    inside = ["open('f', 'w'); open('f')", "open(home / '.ssh/known_hosts')", "os.openpty()"]
    model.script(run(tries(*outside, *inside)), run("'OPENAI_API_KEY' in os.environ"), "done")
    finished = whorl("-p", "--model", "mine/m", "go", preexec_fn=without(*lacking))
    assert model.requests[-1].results == [str(outside * (len(lacking) == 2) + inside), "False"]
    assert finished.stderr.count(warning) == 1 if warning else finished.stderr == ""
    if refused_flag:
        refused = whorl("-p", "--model", "mine/m", refused_flag, "go")
        assert refused.returncode == 2 and "namespaces" in refused.stderr and len(model.requests) == 3


def test_bad_flags_exit_2_before_any_call_and_doctor_tries_the_sandbox(whorl, model):
    for flags, cause in (
        (["--sandbox", "tight"], "invalid choice"),
        (["--allow-write", "nowhere"], "does not exist"),
        (["--allow-read", ""], "not a path"),
        (["--pass-env", "A=b"], "only the name"),
        (["--sandbox", "off", "--no-network"], "needs the sandbox"),
    ):
        finished = whorl("-p", *flags, "go")
        assert finished.returncode == 2 and cause in finished.stderr
    assert not model.requests
    assert "could not write outside its folder" in whorl("doctor").stdout

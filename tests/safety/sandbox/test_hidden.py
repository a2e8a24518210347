"""Credential stores stay hidden whenever they appear, and lesser systems close what they can."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from testbed.checkouts import write
from testbed.scratch import written
from testbed.scripted import run
from testbed.systems import without
from whorl.safety.sandbox.confinement.abilities import abilities

SYSTEMS = pytest.mark.parametrize("lacking", [(), ("unshare",)], ids=["full", "landlock"])
STORES = [
    *(".netrc", ".npmrc", ".pypirc", ".pgpass", ".docker/config.json", ".config/git/credentials"),
    *(".cache/huggingface/token", ".cargo/credentials.toml"),
]
SECRET = "madeUpPg9Wd4Ny6Ck1"


def readable(*names):
    """A shell command that names those of the home's files which hold the secret. Masking plays no part."""
    return f"(cd ~; grep -ls {SECRET[:6]} {' '.join(names)} || true)"


def replace(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_name("draft").write_text(text)
    path.with_name("draft").rename(path)


@SYSTEMS
def test_stores_are_hidden_until_one_is_allowed(whorl, model, user, lacking):
    write(user, dict.fromkeys([*STORES, ".config/git/ignore", ".cargo/config.toml"], SECRET))
    cell = run("!" + readable(*STORES, ".config/git/ignore", ".cargo/config.toml"))
    model.script(cell, "done", cell, "done")
    whorl("-p", "go", preexec_fn=without(*lacking))
    assert model.requests[-1].results[-1].split() == [".config/git/ignore", ".cargo/config.toml"]
    whorl("-p", "--allow-read", str(user / ".pgpass"), "go")
    assert model.requests[-1].results[-1].split() == [".pgpass", ".config/git/ignore", ".cargo/config.toml"]


@SYSTEMS
def test_a_store_that_is_made_or_replaced_stays_hidden_even_from_a_running_cell(whorl, model, user, lacking):
    write(user, {".git-credentials": "old", ".config/other": ""})
    late = (".aws/credentials", ".git-credentials", ".config/gh/hosts.yml", ".docker/config.json")
    wait = "echo 1 > $TMPDIR/waiting; until [ -e $TMPDIR/go ]; do sleep 0.01; done"
    model.script(run(f"!{wait}; {readable(*late)}"), run("!" + readable(*late)), "done")
    client = whorl.start("-p", "go", preexec_fn=without(*lacking))
    written(whorl.root / "tmp/waiting")
    for name in late:
        replace(user / name, SECRET)
    write(whorl.root, {"tmp/go": ""})
    client.communicate()
    assert [name for name in late for result in model.requests[-1].results if name in result] == []


@pytest.mark.warm
def test_other_new_files_in_the_home_appear_with_no_restart(whorl, user):
    def meanwhile(_):
        replace(user / ".gitconfig", "replaced ")
        write(user, {"data/rows.csv": "new"})
        return run(
            "print(next(kept), job.poll())\n!cat ~/.gitconfig ~/data/rows.csv; touch ~/data/x 2>&- || true"
        )

    _, second = whorl.cells("kept = iter([1]); job = bash('sleep 60')", meanwhile, "job.kill()")[:2]
    assert second == "1 None\nreplaced new" and not (user / "data/x").exists()


@pytest.mark.parametrize("folder", ["user/dotfiles", "project/dotfiles"])
def test_a_key_that_is_stored_through_a_link_stays_hidden(whorl, user, folder):
    write(whorl.root, {f"{folder}/auth.json": "{}"})
    (whorl.home / "auth.json").symlink_to(target := whorl.root / folder / "auth.json")

    def log_in(_):
        assert whorl("login", "groq", piped=f"gsk_{SECRET}\n".encode()).returncode == 0
        assert SECRET in target.read_text()
        return run(f"!{readable(str(target))}")

    assert "auth.json" not in whorl.cells("job = bash('sleep 60')", log_in, "job.kill()")[1]


@pytest.mark.skipif(not abilities().supervision, reason="This system has no supervision.")
def test_with_landlock_alone_sockets_modes_times_and_guarded_files_are_out_of_reach(whorl, model, user):
    write(whorl.project, {".mcp.json": "{}", "mine": ""})
    (runtime := user / "run").mkdir()
    whorl.env["XDG_RUNTIME_DIR"] = str(runtime)
    connect = "socket.socket(socket.AF_UNIX).connect"
    refused = [
        f"{connect}('docker.sock')",
        f"os.symlink('{runtime}/docker.sock', '{whorl.project}/l'); {connect}('{whorl.project}/l')",
    ]
    refused += [
        "os.chmod('../.gitconfig', 0o666)",
        "os.fchmod(os.open('../.gitconfig', 0), 0o666)",
        "os.utime('../.gitconfig')",
    ]
    refused += [
        f"open('{whorl.project}/.mcp.json', 'w')",
        f"os.link('{whorl.project}/.mcp.json', '{whorl.project}/other')",
    ]
    allowed = [
        f"{connect}('other.sock')",
        f"os.chmod('{whorl.project}/mine', 0o600)",
        f"os.utime('{whorl.project}/mine')",
    ]
    cell = f"""import os, socket
os.chdir({str(runtime)!r})
for deed in {[*refused, *allowed]!r}:
    try: exec(deed); print(deed)
    except OSError: pass"""
    with socket.socket(socket.AF_UNIX) as docker, socket.socket(socket.AF_UNIX) as other:
        folder = os.open(runtime, os.O_PATH)  # its path may be too long for a socket's address
        for listener, name in ((docker, "docker.sock"), (other, "other.sock")):
            listener.bind(f"/proc/self/fd/{folder}/{name}")
            listener.listen()
        os.close(folder)
        model.script(run(cell), "done")
        whorl("-p", "go", preexec_fn=without("unshare"))
    assert model.requests[-1].results[-1].splitlines() == allowed


@pytest.mark.warm
def test_root_cannot_read_a_raw_disk(whorl):
    disks = [str(path) for path in Path("/dev").iterdir() if path.is_block_device()]
    if os.geteuid() != 0 or not disks:
        pytest.skip("It needs root, and a disk.")
    assert whorl.cells(
        f"import os; [disk for disk in {disks} if os.stat(disk).st_rdev != os.stat(os.devnull).st_rdev]"
    ) == ["[]"]


AS_ANOTHER_USER = """
import ctypes, glob, os, warnings
from whorl.safety.sandbox.confinement import entering
os.setgroups([]); os.setgid(4321); os.setuid(4321)
ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)
entering.enter({}, [], ["/dev/null"], True, True)
os.execvp("ssh", ["ssh", "-G", "git.invalid"])
"""


@pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("ssh"), reason="It needs ssh, and root to own its files."
)
def test_ssh_reads_roots_settings_for_an_ordinary_user(tmp_path):
    settings = {
        "ssh_config": "Include /etc/ssh/ssh_config.d/*.conf\n",
        "ssh_config.d/site.conf": "ServerAliveInterval 47\n",
    }
    write(
        tmp_path,
        {f"ssh/{name}": text for name, text in settings.items()}
        | {"passwd": "someone:x:4321:4321::/nowhere:/bin/sh\n"},
    )
    mount = f'mount --bind {tmp_path}/ssh /etc/ssh && mount --bind {tmp_path}/passwd /etc/passwd && exec "$@"'
    command = ["unshare", "--mount", "sh", "-c", mount, "sh", sys.executable, "-c", AS_ANOTHER_USER]
    finished = subprocess.run(command, capture_output=True, text=True, cwd="/")
    assert "serveraliveinterval 47\n" in finished.stdout, finished.stderr

"""Ordinary work goes on in the sandbox as it would outside."""

import os
import shutil
import socket
import sys
import urllib.request
from pathlib import Path

import pytest

from testbed.checkouts import write
from testbed.scratch import written
from testbed.scripted import run

_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "PIP_CERT", "NODE_EXTRA_CA_CERTS")
_REGISTRIES = (".config/pip/pip.conf", ".config/uv/uv.toml", ".npmrc")
_CARGO = (
    "cargo new --lib part; (cd part; git add .; git commit -qm first); cargo new app; cd app; "
    "cargo add part --git file://$PWD/../part; cargo run; ls $CARGO_HOME/git/db/part*"
)

pytestmark = pytest.mark.warm


def shell(script):
    return f"r = await bash({'set -e; ' + script!r}); print(r.output if r.exit_code else 'ok')"


def test_git_venvs_pytest_multiprocessing_ptys_and_the_ssh_agent(whorl, user):
    with socket.socket(socket.AF_UNIX) as agent:
        folder = os.open(user / ".ssh", os.O_RDONLY)
        agent.bind(f"/proc/self/fd/{folder}/agent")  # its whole path may be too long
        os.close(folder)
        agent.listen()
        whorl.env["SSH_AUTH_SOCK"] = str(user / ".ssh" / "agent")
        results = whorl.cells(
            shell("git init -q; echo 'def test_a(): pass' >test_a.py; git add .; git commit -qm first"),
            shell(f"{sys.executable} -m venv --without-pip v; v/bin/python -c 'import ssl'"),
            shell(f"{sys.executable} -m pytest -q; echo >/dev/null; echo >/dev/stdout; mv $(mktemp) moved"),
            "import multiprocessing as m\nwith m.Pool(2) as pool: print(pool.map(str.lower, ['OK'])[0])",
            "import os; a, b = os.openpty(); os.write(a, b'ok\\n'); print(open(os.ttyname(b)).readline())",
            "import socket; os.chdir(os.path.dirname(os.environ['SSH_AUTH_SOCK']))\n"
            "socket.socket(socket.AF_UNIX).connect('agent'); print('ok')",
        )
    assert results == ["ok"] * 6


def test_the_user_can_reach_a_dev_server(whorl):
    (whorl.project / "page").write_text("hello")
    serve = (
        "import http.server as h, threading, pathlib\n"
        "s = h.HTTPServer(('127.0.0.1', 0), h.SimpleHTTPRequestHandler)\n"
        "threading.Thread(target=s.serve_forever).start(); pathlib.Path('port').write_text(str(s.server_port))"
    )

    def visit(asked):
        with urllib.request.urlopen(f"http://127.0.0.1:{written(whorl.project / 'port')}/page") as page:
            return run(f"print({page.read().decode()!r})")

    assert whorl.cells(serve, visit)[1].endswith("hello")


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed.")
@pytest.mark.slow
def test_headless_chromium_needs_no_profile_of_its_own(whorl):
    show = "chromium --headless --no-sandbox --dump-dom 'data:text/html,<p>hello' | grep '<p>hello</p>'"
    whorl.env["TMPDIR"] = "/tmp"  # it makes a socket there, whose path must be short
    assert whorl.cells(shell(show), flags=("--no-network",)) == ["ok"]


@pytest.mark.skipif(not shutil.which("pyenv"), reason="pyenv is not installed.")
def test_pip_succeeds_through_pyenv_whose_shims_are_read_only(whorl, user):
    pip = user / ".pyenv/versions/mine/bin/pip"
    write(user, {".pyenv/version": "mine", ".pyenv/shims/pip": "", str(pip): "#!/bin/sh\ntouch installed\n"})
    pip.chmod(0o755)
    assert whorl.cells(shell("pyenv exec pip install anything; ls installed")) == ["ok"]


@pytest.mark.skipif(not shutil.which("ssh"), reason="OpenSSH's client is not installed.")
def test_ssh_has_its_included_settings_and_makes_no_socket_in_the_hidden_folder(whorl, user):
    settings = {
        "config": f"Include {user}/.ssh/hosts/*\nMatch host unused\nInclude {user}/.ssh/key\n",
        "hosts/work": "Host work\nHostName real.test\nControlMaster auto\nControlPath ~/.ssh/shared-%h\n",
        "key": "# OPENSSH PRIVATE KEY\n",
    }
    write(user / ".ssh", settings)
    shown, listed = whorl.cells("!$GIT_SSH -F ~/.ssh/config -G work", "!ls ~/.ssh")
    assert "hostname real.test" in shown and "controlpath" not in shown
    assert listed.split() == ["config", "hosts", "known_hosts"]


def test_committing_from_a_subfolder_of_a_linked_worktree(whorl, user, git):
    git("worktree", "add", "-q", "-b", "side", linked := user / "linked")
    (linked / "sub").mkdir()
    shutil.move(whorl.project, main := user / "main")
    whorl.project.mkdir()
    git("-C", main, "worktree", "repair")
    work = shell(f"echo b >../b; git add ..; git commit -qm b; git gc -q; ! touch {main}/f")
    assert whorl.cells(work, flags=("--cwd", str(linked / "sub"))) == ["ok"]
    assert git("-C", main, "log", "-1", "--format=%s", "side") == "b" and not (main / "f").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tool", "script"),
    [
        ("python3", f"{sys.executable} -m venv v; v/bin/pip install six; v/bin/python -c 'import six'"),
        ("uv", f"uv venv -p {sys.executable}; uv pip install six; .venv/bin/python -c 'import six'"),
        ("npm", "npm init -y; npm install --no-audit ms; node -e 'require(\"ms\")'"),
        ("cargo", _CARGO),
    ],
    ids=["pip", "uv", "npm", "cargo"],
)
def test_package_managers(whorl, user, tool, script):
    whorl.env["PATH"] += f"{os.pathsep}{Path(__file__).parents[3] / '.tools' / 'bin'}"
    if not shutil.which(tool, path=whorl.env["PATH"]):
        pytest.skip(f"{tool} is not installed.")
    whorl.go_online()
    whorl.env |= {name: os.environ[name] for name in _CERTIFICATES if name in os.environ}
    whorl.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    (user / ".cargo").mkdir()
    for name in _REGISTRIES:
        (user / name).parent.mkdir(parents=True, exist_ok=True)
        if (Path.home() / name).exists():
            shutil.copy(Path.home() / name, user / name)
    assert whorl.cells(shell(script)) == ["ok"]
    assert not (user / ".cache").exists()

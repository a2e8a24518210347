"""Whorl as people install it. These need a package index."""

import contextlib
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from testbed import scratch
from testbed.extras import UV
from testbed.manual import README, ROOT, examples
from testbed.scratch import download_variables
from testbed.scripted import run
from testbed.terminal import Terminal
from whorl.safety.sandbox.confinement.abilities import abilities

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture
def clone(whorl, tmp_path_factory):
    subprocess.run(["git", "clone", "-q", ROOT, whorl.root / "clone"], check=True)
    whorl.env["UV_CACHE_DIR"] = str(tmp_path_factory.getbasetemp() / "uv")
    whorl.go_online()
    whorl.env |= download_variables()
    return whorl.root / "clone"


def works(whorl, command):
    whorl.model.script(run("%pip --version\n!echo $PWD"), lambda asked: asked.last)
    finished = subprocess.run(
        [command, "-p", "go"],
        cwd=whorl.project,
        env=whorl.env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert finished.stdout.startswith("pip ") and finished.stdout.endswith(f"{whorl.project}\n"), finished
    return finished.stderr


def test_run_sets_a_fresh_clone_up_once(whorl, clone):
    assert "Setting up" in works(whorl, clone / "run")
    assert works(whorl, clone / "run") == ""


def install(whorl, clone, page, start, python):
    """By the page's own command. Returns the `whorl` that it puts on the user's PATH."""
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()  # whose shims stop uv's search
    found = (each for each in os.get_exec_path() if not Path(each).is_relative_to(pyenv))
    places = [*found, *map(str, pyenv.glob("versions/*/bin"))]
    whorl.env["UV_PYTHON"] = shutil.which(f"python{python}", path=os.pathsep.join(places)) or python
    (command,) = (each.text for each in examples(page) if each.text.startswith(start))
    command = command.replace("<URL of this repository>", clone.as_uri())
    if ".whl" in command:
        subprocess.run([UV, "build", "-q", "--wheel", "--out-dir", "."], cwd=clone, env=whorl.env, check=True)
    subprocess.run([UV, *shlex.split(command)[1:]], cwd=clone, env=whorl.env, check=True)
    shutil.rmtree(clone)
    return whorl.root / "user" / ".local" / "bin" / "whorl"


@pytest.mark.parametrize("python", ["3.11", "3.13"])
@pytest.mark.parametrize("source", ["whorl_agent-", "whorl-agent[local] @ git+"], ids=["wheel", "git"])
def test_it_installs_as_the_readme_says_and_needs_no_set_up(whorl, clone, source, python, monkeypatch):
    command = install(whorl, clone, README, f'uv tool install "{source}', python)
    monkeypatch.setattr(scratch, "COMMAND", str(command))
    assert works(whorl, command) == ""

    looking = f"len(open({str(whorl.home / 'models.json')!r}).read())"
    version, secret = whorl.cells("import sys, xllamacpp; print(sys.version)", looking)
    assert version.startswith(python) and python in psutil.Process(whorl.daemon()).exe()
    assert "Error" in secret or not abilities().confines

    whorl.home.chmod(0o700)
    assert whorl.json("doctor")["ok"]
    if shutil.which("tmux"):
        whorl.model.script(run("print(6 * 7)"), lambda asked: f"It is **{asked.last.strip()}**.")
        with contextlib.closing(Terminal(whorl)) as terminal:
            terminal.enter(f"{command}; echo exit $?")
            terminal.expect("mine/m")
            terminal.enter("Multiply")
            terminal.expect("It is 42.")
            terminal.press("C-d")
            terminal.expect("exit 0")


def test_a_clone_installs_with_the_example_plugin(whorl, clone, monkeypatch):
    plain = 'uv tool install ".[local]"'
    assert plain in [each.text for each in examples(README)]
    command = install(whorl, clone, ROOT / "docs/programming/python.md", f"{plain} --with", "3.11")
    monkeypatch.setattr(scratch, "COMMAND", str(command))
    assert whorl.cells("todo.add('Water the plants')") == ["'Noted.'"]

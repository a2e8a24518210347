"""What a benchmark stands on: a scratch home, a scripted model, and the peers set up to use it."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NoReturn

from testbed import plugins
from testbed.scratch import COMMAND, Scratch
from testbed.scripted import ScriptedModel

Measure = Callable[[Scratch], bool]
"""It prints its figures, and says whether its targets are met."""

_PACKAGES = {"codex": "@openai/codex", "pi": "@mariozechner/pi-coding-agent"}
_CODEX_CONFIG = """
model = "m"
model_provider = "mine"
check_for_update_on_startup = false
[analytics]
enabled = false
[model_providers.mine]
name = "mine"
base_url = "{url}"
env_key = "MADE_UP_KEY"
wire_api = "responses"
"""
_FOR_PEERS = {"MADE_UP_KEY": "made-up", "PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1", "PI_TELEMETRY": "0"}


@contextlib.contextmanager
def scratch(command: str = COMMAND) -> Iterator[Scratch]:
    """With default settings. This process takes its environment too, for what it starts by other means."""
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(ScriptedModel()) as model,
        contextlib.closing(Scratch(Path(folder), model)) as whorl,
    ):
        (whorl.home / "settings.json").unlink()
        whorl.command = command
        whorl.env |= _FOR_PEERS
        os.environ.clear()
        os.environ.update({name: value for name, value in whorl.env.items() if name != "TMPDIR"})
        yield whorl


def main(*measures: Measure, peers: tuple[str, ...] = ()) -> NoReturn:
    """Each in a new home. Exits 1 if a target is missed."""
    if missing := [_PACKAGES[each] for each in peers if not shutil.which(each)]:
        sys.exit(f"Put the peers on PATH: npm install {' '.join(missing)}")
    met = []
    for measure in measures:
        print(f"\n{(measure.__doc__ or measure.__name__).splitlines()[0]}", flush=True)
        with scratch() as whorl:
            met.append(measure(whorl))
    sys.exit(0 if all(met) else 1)


def with_plugin(feature: type, folder: Path) -> dict[str, str]:
    """Return an environment in which Whorl loads one of the benchmarks' features. It writes to `folder`."""
    plugins.offer(folder, benchmark=f"{feature.__module__}:{feature.__name__}")
    return os.environ | {"PYTHONPATH": f"{folder}{os.pathsep}{Path(__file__).parents[1]}"}


def codex(whorl: Scratch) -> list[str]:
    (config := Path(whorl.env["HOME"], ".codex")).mkdir(exist_ok=True)
    (config / "config.toml").write_text(_CODEX_CONFIG.format(url=whorl.model.url))
    return ["codex", "exec", "--skip-git-repo-check"]


def pi(whorl: Scratch) -> list[str]:
    (config := Path(whorl.env["HOME"], ".pi", "agent")).mkdir(parents=True, exist_ok=True)
    shutil.copy(whorl.home / "models.json", config)
    return ["pi", "--model", "mine/m"]


def version(peer: str) -> str:
    said = subprocess.run([peer, "--version"], capture_output=True, text=True)
    return f"{peer} {(said.stdout or said.stderr).split()[-1]}"

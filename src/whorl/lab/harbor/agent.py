"""Installing Whorl in a task's environment, running it there, and telling Harbor what it spent."""

import asyncio
import contextlib
import os
import shlex
import tempfile
from pathlib import Path

from harbor.agents.base import BaseAgent
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import NonZeroAgentExitCodeError
from harbor.agents.options import AgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext, ModelUsage

import whorl
from whorl.core.errors import WhorlError
from whorl.core.log import lines
from whorl.core.log.entries import ModelCall
from whorl.core.log.spend import Bill, Spend
from whorl.core.text import clip_middle, encodable
from whorl.features.exchange import exporting
from whorl.features.exchange.keys import known_keys
from whorl.lab.guest import installer
from whorl.lab.guest.installer import FOLDER, STOPPED_BY_A_LIMIT, WHORL
from whorl.lab.harbor.model import find_model
from whorl.server.host import plugins

_HOME = {"WHORL_HOME": f"{FOLDER}/home"}
_SETTINGS = '{"sandbox": "off", "checkpoints": false, "autoRefine": false}'
"""The environment is the sandbox, and nobody is there to undo or to learn."""


class Options(AgentOptions):
    flags: str = ""
    """More flags for `whorl -p`."""


class Whorl(BaseAgent):
    capabilities = AgentCapabilities(atif=True, reasoning_effort=True)
    options_model = Options

    @staticmethod
    def name() -> str:
        return "whorl"

    def version(self) -> str:
        return whorl.__version__

    async def setup(self, environment: BaseEnvironment) -> None:
        _, models, _ = await find_model(self.model_name, os.environ | self.extra_env)
        with tempfile.TemporaryDirectory() as temp:
            await asyncio.to_thread(installer.write, Path(temp))
            home = Path(temp, "home")
            home.mkdir()
            (home / "models.json").write_bytes(models)
            (home / "settings.json").write_text(_SETTINGS)
            (home / "AGENTS.md").write_text(installer.ADVICE)
            await environment.exec(f"mkdir -p {FOLDER}", user="root")
            await environment.upload_dir(temp, FOLDER)
        done = await environment.exec(f"sh {FOLDER}/install.sh 2>&1", user="root")
        if done.return_code:
            raise RuntimeError(f"Whorl could not be installed: {clip_middle(done.stdout or '', 4000)}")

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        model, _, keys = await find_model(self.model_name, os.environ | self.extra_env)
        with tempfile.TemporaryDirectory() as temp:
            path = Path(temp, "instruction.md")
            path.write_bytes(encodable(instruction).encode())
            path.chmod(0o644)
            await environment.upload_file(path, f"{FOLDER}/instruction.md")
        logs = self.environment_logs_dir
        words = [WHORL, "-p", "--model", model, "--session-dir", str(logs / "sessions")]
        if effort := self.options.reasoning_effort:
            words += ["--thinking", effort]
        words += shlex.split(self.options.flags)
        answer = shlex.quote(str(logs / "answer.txt"))
        notices = shlex.quote(str(logs / "notices.txt"))
        command = f"{shlex.join(words)} <{FOLDER}/instruction.md >{answer} 2>{notices}"
        try:
            done = await environment.exec(f"{command}; code=$?; cat {notices}; exit $code", env=_HOME | keys)
        finally:
            # Harbor's time limit ends only its own wait, and the agent would go on while the task is graded.
            with contextlib.suppress(Exception):
                await environment.exec(f"{WHORL} shutdown --force", env=_HOME, timeout_sec=60)
        if done.return_code not in (0, STOPPED_BY_A_LIMIT):
            said = clip_middle((done.stdout or "").strip(), 2000)
            raise NonZeroAgentExitCodeError(f"Whorl exited with {done.return_code}: {said}")

    def populate_context_post_run(self, context: AgentContext) -> None:
        """Tell Harbor what was spent. It comes from all the agents' logs, so a stopped run counts too."""
        spend = Spend()
        for path in (self.logs_dir / "sessions").rglob("*.jsonl"):
            with path.open("rb") as file:
                for entry in map(lines.decode, file):
                    if isinstance(entry, ModelCall):
                        spend.apply(entry)
        context.model_usage = {name: _usage(bill) for name, bill in spend.by_model.items()}
        for field, value in _usage(spend.own):
            setattr(context, field, value)
        self._write_trajectory()

    def _write_trajectory(self) -> None:
        keys = known_keys(env=os.environ | self.extra_env)
        try:
            if logs := list((self.logs_dir / "sessions").glob("*.jsonl")):
                latest = max(logs, key=lambda log: lines.read_header(log).time)  # a task may have steps
                destination = str(self.logs_dir / "trajectory.json")
                exporting.export(latest, plugins.describer(), destination, "atif", keys)
        except WhorlError as error:
            self.logger.warning("There is no trajectory: %s", error)


def _usage(bill: Bill) -> ModelUsage:
    return ModelUsage(
        n_input_tokens=bill.usage.prompt,
        n_cache_tokens=bill.usage.cache_read,
        n_output_tokens=bill.usage.output,
        cost_usd=bill.whole_cost,
    )

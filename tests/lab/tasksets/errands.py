"""A verifiers taskset. Each task is named by its prompt's first word, and pays for "42" in a file and a reply."""

import base64
import io

import verifiers.v1 as vf
from PIL import Image
from verifiers.v1.envs.single_agent.env import SingleAgentEnvConfig

__all__ = ["Errands", "Office"]

NAMES = ("solves", "fumbles", "talks", "idles", "endless", "overflows", "mute", "refused", "slow")


class Safe(vf.Toolset[vf.ToolsetConfig]):
    TOOL_PREFIX = "safe"

    @vf.tool
    def open(self, side: str) -> str:
        """What is in the safe."""
        return "42" if side == "left" else "nothing"


class Errand(vf.Task[vf.TaskData]):
    @vf.reward()
    async def filed(self, runtime: vf.Runtime) -> float:
        return float((await runtime.run(["cat", "answer"], {})).stdout.strip() == "42")

    @vf.reward()
    async def said(self, trace: vf.Trace) -> float:
        return float(trace.last_reply == "42")


class Withdrawal(Errand):
    @classmethod
    def toolsets(cls, config):
        return [Safe(vf.ToolsetConfig(colocated=True))]


class Errands(vf.Taskset[Errand, vf.TasksetConfig]):
    def load(self):
        return [(Withdrawal if name == "solves" else Errand)(_data(name), self.config.task) for name in NAMES]


class Office(vf.Env[SingleAgentEnvConfig]):
    async def run(self, task, agents):
        if task.data.name != "talks":
            await agents.agent.run(task)
            return
        async with agents.agent.interaction(task) as talk:
            await talk.turn()
            await talk.turn("Now double it.")


def _data(name):
    prompt = f"{name} `it` $(now)"
    if name == "talks":
        Image.new("RGB", (4, 4)).save(picture := io.BytesIO(), "PNG")
        url = f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
        parts = [{"type": "text", "text": prompt}, {"type": "image_url", "image_url": {"url": url}}]
        prompt = [vf.UserMessage(content=parts)]
    timeout = {"agent": 30} if name == "slow" else {}
    return vf.TaskData(name=name, prompt=prompt, system_prompt="Be brisk.", timeout=timeout)


if __name__ == "__main__":
    Safe.run()

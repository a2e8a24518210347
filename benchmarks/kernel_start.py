"""From asking for a kernel to its first result: Whorl's beside ipykernel's, interleaved."""

import asyncio
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from jupyter_client.manager import start_new_async_kernel

from benchmarks import report
from whorl.agent.state import kernel_code_of
from whorl.kernel import overlay
from whorl.kernel.frames import Start
from whorl.kernel.process import Kernel
from whorl.kernel.zygote import Zygote
from whorl.server.host.feature_list import FEATURES

ROUNDS = 15
CODE = kernel_code_of(FEATURES)


async def whorl_kernel(zygote: Zygote, folder: Path) -> float:
    began = time.perf_counter()
    kernel = Kernel(zygote)
    packages = overlay.ensure(folder / "overlays", folder)
    await kernel.start(
        Start(str(folder), dict(os.environb), str(packages), str(folder), code=CODE), folder, lambda _: None
    )
    outcome = await kernel.execute(1, "print(6 * 7)", timeout=60, limit=1000)
    elapsed = time.perf_counter() - began
    await kernel.close()
    assert outcome.text == "42"
    return elapsed


async def ipykernel(folder: Path) -> float:
    printed: list[dict[str, Any]] = []
    began = time.perf_counter()
    with open(os.devnull, "w") as quiet:
        manager, client = await start_new_async_kernel(cwd=str(folder), stderr=quiet)
    await client.execute_interactive("print(6 * 7)", output_hook=printed.append)
    elapsed = time.perf_counter() - began
    client.stop_channels()
    await manager.shutdown_kernel(now=True)
    assert any(message["content"].get("text") == "42\n" for message in printed)
    return elapsed


async def compare(folder: Path) -> bool:
    zygote = Zygote(preloads=list(CODE))
    cold = await whorl_kernel(zygote, folder)
    await ipykernel(folder)
    rounds = [(await whorl_kernel(zygote, folder), await ipykernel(folder)) for _ in range(ROUNDS)]
    await zygote.close()
    report.milliseconds("Whorl, the zygote's own start included (once a host)", [cold])
    ours = report.milliseconds("Whorl, from a running zygote", [each for each, _ in rounds])
    theirs = report.milliseconds("ipykernel and jupyter_client", [each for _, each in rounds])
    return report.target("Ratio", ours / theirs, 1 / 15)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ.update(PATH=path, HOME=scratch)
        sys.exit(0 if asyncio.run(compare(Path(scratch))) else 1)

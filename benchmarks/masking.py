"""What masking adds to a cell that prints 64 MB: the same cell with it and without, interleaved."""

import asyncio
import contextlib
import secrets
import statistics
import time
from pathlib import Path

from benchmarks import bench, report
from testbed.scratch import Scratch
from whorl.core.secrets.marker import MARKER
from whorl.core.secrets.matching import Span
from whorl.core.secrets.redactor import Redactor
from whorl.core.settings import Settings
from whorl.kernel import overlay
from whorl.kernel.frames import Start
from whorl.kernel.process import Kernel
from whorl.kernel.zygote import Zygote

ROUNDS = 60
SECRETS = 50
PREPARE = """
import os
lines = [f"12:00:{n % 60:02} INFO GET /api/items/{n} commit={os.urandom(20).hex()} 200" for n in range(1000)]
lines[10] = open(".env").readline().strip()
block = "\\n".join(lines)[:63_999]
"""
CELL = "for _ in range(1000): print(block)"


class NoMasking(Redactor):
    """Reads no file, detects nothing and masks nothing."""

    async def learn(self, text: str = "") -> None:
        pass

    def known_spans(self, text: str) -> list[Span]:
        return []

    def unfinished(self, text: str) -> int:
        return len(text)


def large_output(whorl: Scratch) -> bool:
    """Masking, on a cell that prints 64 MB of log lines in a project with 50 secrets."""
    lines = (f"SERVICE_{number}_TOKEN={secrets.token_urlsafe(30)}\n" for number in range(SECRETS))
    (whorl.project / ".env").write_text("".join(lines))
    rounds = asyncio.run(_rounds(whorl))
    report.milliseconds("With masking", [masked for masked, _ in rounds])
    report.milliseconds("Without", [bare for _, bare in rounds])
    ratio = statistics.median(masked / bare for masked, bare in rounds)
    return report.target("With masking / without, median of the pairs", ratio, 1.05)


async def _rounds(whorl: Scratch) -> list[tuple[float, float]]:
    async with contextlib.AsyncExitStack() as stack:
        zygote = Zygote()
        stack.push_async_callback(zygote.close)
        masking = Kernel(zygote, secrets=Redactor.for_session(whorl.env, whorl.project))
        bare = Kernel(zygote, secrets=NoMasking())
        for kernel in (masking, bare):
            stack.push_async_callback(kernel.close)
            await _start(kernel, whorl)
        rounds = []
        for number in range(1 + ROUNDS):
            # Each kernel's live stream has a quota for each second, and a cell should find it unused.
            await asyncio.sleep(1 - time.monotonic() % 1)
            order = (masking, bare) if number % 2 else (bare, masking)
            times = {kernel: await _time(kernel, whorl.root, kernel is masking) for kernel in order}
            rounds.append((times[masking], times[bare]))
        return rounds[1:]


async def _start(kernel: Kernel, whorl: Scratch) -> None:
    packages = overlay.ensure(whorl.root / "overlays", whorl.project)
    env = {name.encode(): value.encode() for name, value in whorl.env.items()}
    start = Start(str(whorl.project), env, str(packages), str(whorl.root))
    await kernel.start(start, whorl.root, lambda _: None)
    await kernel.execute(1, PREPARE, timeout=60, limit=1000)


async def _time(kernel: Kernel, folder: Path, is_masked: bool) -> float:
    began = time.perf_counter()
    outcome = await kernel.execute(2, CELL, timeout=60, limit=Settings().output_limit)
    elapsed = time.perf_counter() - began
    assert (folder / "cell-2.txt").stat().st_size > 63_000_000 and (MARKER in outcome.text) == is_masked
    (folder / "cell-2.txt").unlink()
    return elapsed


if __name__ == "__main__":
    bench.main(large_output)

import subprocess
import sys

import pytest

from testbed.studies import configure, rows, task
from whorl.core.home import Home
from whorl.lab import config
from whorl.lab.rollouts.runner import Lab

FIRST_PAGES = """
import os, sys, threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from whorl.features.exchange import html
from whorl.server.host import plugins

def page(together):
    together.wait()
    return html.page(Path(sys.argv[1]), plugins.describer(), ())

for _ in range(60):
    if not os.fork():
        sys.setswitchinterval(1e-6)
        with ThreadPoolExecutor(8) as pool:
            pages = set(pool.map(page, [threading.Barrier(8)] * 8))
        os._exit(len(pages) - 1)
    assert os.wait()[1] == 0
"""


@pytest.mark.slow
def test_the_first_pages_of_a_process_can_be_made_in_many_threads_at_once(whorl, model):
    model.script("*Done*, with `code`.")
    whorl("-p", "go")
    command = [sys.executable, "-c", FIRST_PAGES, whorl.logs()[0]]
    finished = subprocess.run(command, env=whorl.env, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


async def test_a_transcript_that_cannot_be_written_costs_no_result(whorl, model, caplog):
    task(whorl.project / "tasks" / "a", "Rest.", "true")
    model.otherwise = "Done."
    async with Lab.opened(Home(whorl.home), whorl.env) as lab:
        study = await lab.checked(config.load(whorl.project / configure(whorl)))
        with lab.open_evaluation(study, whorl.project / "first") as evaluation:

            async def obstructed(job, place):
                row = await evaluation.run_rollout(job, place)
                (place / "transcript.html").mkdir()
                return row

            await lab.evaluate(study, whorl.project / "out", run_rollout=obstructed)
    assert [(row["score"], row.get("transcript") or None) for row in rows(whorl.project / "out")] == [
        (1, None)
    ]
    assert "No transcript was made" in caplog.text

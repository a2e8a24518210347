import contextlib
import signal
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from testbed.browser import CHROMIUM, Browser
from testbed.scratch import alive, eventually, written
from testbed.scripted import error
from testbed.studies import configure, rows, task
from testbed.troupe import Troupe


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed.")
@pytest.mark.slow
def test_the_report_opens_stands_alone_draws_its_charts_and_links_to_transcripts(whorl, model):
    whorl.models({"id": "m", "cost": {"input": 1, "output": 1}})
    hostile = "<img src=x onerror=alert(1)> #1?"
    task(whorl.project / "tasks" / hostile, "solves", "test -f made")
    task(whorl.project / "tasks" / "other", "fails", "true")
    Troupe(
        model,
        solves=["> await rlm.map(['kid'])\n!touch made", "All made."],
        fails=[error(400, '"><script>alert(2)</script>')],
    )
    whorl.env["BROWSER"] = "echo opened %s"
    finished = whorl("eval", configure(whorl), "--open")
    page = whorl.project / "evals" / "eval" / "report.html"
    assert (
        f"opened {page.as_uri()}" in finished.stdout
        and "the score could be 0.500 to 1.000" in finished.stdout
    )
    with contextlib.closing(Browser(whorl.root / "profile")) as browser:
        browser.open(page)
        assert (
            browser.fetched == [page.as_uri()] and not browser.complaints and not browser.texts("img, script")
        )
        assert browser.texts("#score") == ["1.000"] and [
            each.strip() for each in browser.texts("#tasks td:first-child")
        ] == [hostile, "other"]
        titles = [
            "Score against tokens",
            "Score against cost",
            "Score against time",
            "Growth of the agent tree",
            "Agents at work at once",
        ]
        assert browser.texts("figcaption") == titles
        assert (
            browser.evaluate(
                "[...document.querySelectorAll('figure svg')].filter(each => each.clientHeight > 100).length"
            )
            == 5
        )
        browser.open(
            Path(unquote(urlsplit(browser.evaluate("document.querySelector('#tasks a').href")).path))
        )
        assert "All made." in browser.texts("body")[0]


@pytest.mark.slow
def test_a_terminated_evaluation_stops_its_rollouts_and_says_how_to_go_on(whorl, model):
    task(whorl.project / "tasks" / "a", "sleeps", "true")
    Troupe(model, sleeps=["> !echo $$ > pid; sleep 99"])
    running = whorl.start(
        "eval",
        configure(whorl),
        "--out",
        "out",
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN),
    )
    pid = int(written(eventually(lambda: next((whorl.root / "tmp").glob("*/*/workspace/pid"), None))))
    running.terminate()
    assert "goes on from here" in running.communicate(timeout=60)[1] and running.returncode == 130
    assert (
        eventually(lambda: not alive(pid))
        and not rows(whorl.project / "out")
        and not any((whorl.root / "tmp").iterdir())
    )

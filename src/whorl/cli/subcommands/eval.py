"""`whorl eval`."""

import asyncio
import contextlib
import os
import signal
import sys
from pathlib import Path

import msgspec

from whorl.cli.arguments import Parser
from whorl.home import Home
from whorl.lab import cluster, config, progress, report, summary
from whorl.lab.results import Results
from whorl.lab.runner import Lab
from whorl.text import inert

_USAGE = """whorl eval CONFIG.toml [--out DIR] [options]
       whorl eval compare DIR DIR
       whorl eval report DIR"""


def run(words: list[str], home: Home) -> int:
    parser = Parser(
        prog="whorl eval", usage=_USAGE, description="Run an evaluation, or take up one that was stopped."
    )
    parser.add_argument("words", nargs="+", metavar="CONFIG.toml")
    parser.add_argument("--out", metavar="DIR", help="for the results; by default evals/ and the file's name")
    parser.add_argument("--model", metavar="PROVIDER/ID", help="in place of the file's")
    parser.add_argument("--ray", metavar="ADDRESS", help="run the rollouts on this Ray cluster")
    parser.add_argument("--open", action="store_true", help="open the report in a browser")
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")
    options = parser.parse(words)
    match options.words:
        case ["compare", first, second]:
            _print(summary.compare(Results(Path(first)), Results(Path(second))), options.json)
            return 0
        case ["report", folder]:
            kept = Results(Path(folder))
        case [path] if path not in ("compare", "report"):
            study = config.load(Path(path))
            if options.model:
                study = study.with_model(options.model)
            kept = Results(Path(options.out or Path("evals", study.path.stem)))
            try:
                asyncio.run(_evaluate(study, kept, home, options.ray))
            except (KeyboardInterrupt, asyncio.CancelledError):
                print("The same command goes on from here.", file=sys.stderr)
                raise KeyboardInterrupt from None
        case _:
            parser.error("Give one configuration, `compare` and two folders, or `report` and one")
    _print(report.write(kept), options.json)
    page = kept.folder / "report.html"
    print(inert(f"Report: {page}"), file=sys.stderr)
    if options.open:
        import webbrowser

        webbrowser.open(page.as_uri())
    return 0


async def _evaluate(study: config.Study, kept: Results, home: Home, ray: str | None) -> None:
    task = asyncio.current_task()
    assert task
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    async with Lab.opened(home, dict(os.environ)) as lab:
        study = await lab.checked(study)
        if ray is None:
            await lab.warm_up(study)
        elif os.environ.get("RAY_AUTH_MODE") != "token":
            print(
                "Without RAY_AUTH_MODE=token, an agent can have Ray run code outside its sandbox.",
                file=sys.stderr,
            )
        where = contextlib.nullcontext() if ray is None else cluster.joined(ray, await lab.describe(study))
        with where as roll, progress.shown() as on_row:
            await lab.evaluate(study, kept.folder, on_row=on_row, roll=roll)


def _print(result: summary.Summary | summary.Comparison, as_json: bool) -> None:
    print(msgspec.json.format(msgspec.json.encode(result)).decode() if as_json else inert(result.text()))

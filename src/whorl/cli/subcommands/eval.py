"""`whorl eval`: running, comparing and reporting evaluations."""

import contextlib
import os
from pathlib import Path

from whorl.cli import capturing, checking_tasks, mining
from whorl.cli.arguments import Parser
from whorl.cli.experiments import in_lab, out_folder, show
from whorl.core import browser
from whorl.core.home import Home
from whorl.features.attempts.planning import check_count
from whorl.lab import config, two_by_two
from whorl.lab.results import report, summary
from whorl.lab.results.comparison import compare
from whorl.lab.results.folder import ResultsFolder
from whorl.lab.results.forecast import Forecast
from whorl.lab.rollouts import cluster, progress
from whorl.lab.rollouts.runner import Lab

_USAGE = """whorl eval CONFIG.toml [--out DIR] [options]
       whorl eval capture SESSION|--all [--out DIR]
       whorl eval compare DIR DIR [--margin LOSS]
       whorl eval mine [--test CMD] [--out DIR] [--most N]
       whorl eval regrade DIR|CONFIG.toml [--out DIR]
       whorl eval report DIR
       whorl eval two-by-two CONFIG.toml --new-model MODEL --new-harness HARNESS
       whorl eval validate CONFIG.toml [--repeats N]"""


def run(words: list[str], home: Home) -> int:
    if words and words[0] in ACTIONS:
        return ACTIONS[words[0]](words[1:], home)
    parser = Parser(
        prog="whorl eval", usage=_USAGE, description="Run an evaluation, or take up one that was stopped."
    )
    parser.add_argument("words", nargs="+", metavar="CONFIG.toml")
    parser.add_argument("--out", metavar="DIR", help="for the results; by default evals/ and the file's name")
    parser.add_argument("--model", metavar="PROVIDER/ID", help="in place of the file's")
    parser.add_argument(
        "--attempts", type=int, metavar="N", help="try each task N ways at once; in place of the file's"
    )
    parser.add_argument("--ray", metavar="ADDRESS", help="run the rollouts on this Ray cluster")
    parser.add_argument("--dry-run", action="store_true", help="only say what it can detect and will cost")
    parser.add_argument(
        "--margin", type=float, metavar="LOSS", help="for compare: the loss of score that is still as good"
    )
    parser.add_argument("--open", action="store_true", help="open the report in a browser")
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")
    options = parser.parse(words)
    if options.margin is not None and not (options.words[0] == "compare" and 0.001 <= options.margin <= 0.5):
        parser.error("--margin is for `compare`, and is a number from 0.001 to 0.5")
    if options.attempts is not None:
        if options.words[0] in ("compare", "report"):
            parser.error(f"--attempts is for running an evaluation, and not for `{options.words[0]}`")
        check_count(options.attempts)
    match options.words:
        case ["compare", first, second]:
            compared = compare(ResultsFolder(Path(first)), ResultsFolder(Path(second)), options.margin)
            show(compared, f"{compared.text()}\nVerdict on the second: {compared.verdict}", options.json)
            return 0
        case ["report", folder]:
            results = ResultsFolder(Path(folder))
        case [path] if path not in ("compare", "report"):
            results = ResultsFolder(out_folder(options.out, Path(path)))
            study = config.load(Path(path), drawn=results.task_ids(), attempts=options.attempts)
            study = study.with_model(options.model) if options.model else study
            if options.dry_run:
                _print(in_lab(home, lambda lab: _forecast(lab, study, results)), options.json)
                return 0
            in_lab(home, lambda lab: _evaluate(lab, study, results, options.ray))
        case _:
            parser.error("Give one configuration, `compare` and two folders, or `report` and one")
    _print(report.write(results), options.json)
    page = results.folder / "report.html"
    progress.say(f"Report: {page}")
    if options.open:
        browser.open_and_wait(page.as_uri())
    return 0


async def _forecast(lab: Lab, study: config.Study, results: ResultsFolder) -> Forecast:
    return lab.forecast(await lab.checked(study), [results.folder])


async def _evaluate(lab: Lab, study: config.Study, results: ResultsFolder, ray: str | None) -> None:
    study = await lab.checked(study)
    progress.announce(lab.forecast(study, [results.folder]))
    if ray is None:
        await lab.warm_up(study)
    elif os.environ.get("RAY_AUTH_MODE") != "token":
        progress.say("Without RAY_AUTH_MODE=token, an agent can have Ray run code outside its sandbox.")
    where = contextlib.nullcontext() if ray is None else cluster.joined(ray, await lab.describe(study))
    with where as run_rollout, progress.bar() as on_row:
        await lab.evaluate(study, results.folder, on_row=on_row, run_rollout=run_rollout)


def _two_by_two(words: list[str], home: Home) -> int:
    parser = Parser(
        prog="whorl eval two-by-two",
        description="Run the file's model and a new one, each under the old harness and a new one.",
    )
    flag = parser.add_argument
    flag("config", metavar="CONFIG.toml")
    flag("--new-model", required=True, metavar="PROVIDER/ID")
    flag(
        "--new-harness",
        required=True,
        metavar="HARNESS",
        help="a ledger, an evolution's folder, global or project",
    )
    flag(
        "--old-harness",
        metavar="HARNESS",
        help="by default the one that the evolution began with, or the file's",
    )
    flag("--out", metavar="DIR", help="for the results; by default in evals/")
    flag("--json", action="store_true")
    options = parser.parse(words)
    study = config.load(Path(options.config))
    out = Path(options.out or Path("evals", f"{study.path.stem}-two-by-two"))
    new = (options.new_model, options.new_harness, options.old_harness)
    _print(in_lab(home, lambda lab: two_by_two.run(lab, study, *new, out)), options.json)
    return 0


def _print(result: summary.Summary | Forecast | two_by_two.Grid, as_json: bool) -> None:
    show(result, result.text(), as_json)


ACTIONS = {
    "capture": capturing.run,
    "mine": mining.run,
    "regrade": checking_tasks.regrade,
    "two-by-two": _two_by_two,
    "validate": checking_tasks.validate,
}
"""The actions that have a parser of their own."""

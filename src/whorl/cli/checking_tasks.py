"""`whorl eval validate` and `whorl eval regrade`, which run graders and no agent."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from whorl.cli.arguments import Parser
from whorl.cli.experiments import in_lab, out_folder, show
from whorl.core.errors import UsageError
from whorl.core.home import Home
from whorl.lab import config
from whorl.lab.results import report
from whorl.lab.results.folder import ResultsFolder
from whorl.lab.rollouts import progress, regrading, validation


def validate(words: list[str], home: Home) -> int:
    parser = Parser(
        prog="whorl eval validate",
        description="Grade each task's reference solution and an empty one. Exit with 1 if any is unsound.",
    )
    parser.add_argument("config", metavar="CONFIG.toml")
    parser.add_argument(
        "--repeats",
        type=int,
        metavar="N",
        help="grade each N times, to find flaky tasks; in place of the file's",
    )
    parser.add_argument("--json", action="store_true", help="print every grade as JSON")
    options = parser.parse(words)
    if options.repeats is not None and not 1 <= options.repeats <= 10_000:
        parser.error("--repeats is a number from 1 to 10,000")
    study = config.load(Path(options.config), has_agent=False)
    run = replace(study.config.run, repeats=options.repeats or study.config.run.repeats)
    done: list[str] = []

    def on_task(checked: validation.TaskReport) -> None:
        done.append(checked.task)
        progress.say(f"[{len(done)}/{len(study.tasks)}] {checked.task}  {checked.status}")

    paths = ([str(study.path)], study.config.agent.read)
    found = in_lab(home, lambda lab: validation.validate(lab, study.tasks, run, *paths, on_task))
    show(found, found.text(), options.json)
    return 1 if found.unsound else 0


def regrade(words: list[str], home: Home) -> int:
    parser = Parser(
        prog="whorl eval regrade",
        description="Score an evaluation's rollouts again from their kept work, with the present graders.",
    )
    parser.add_argument("path", metavar="DIR|CONFIG.toml", help="the results, or the file that was run")
    parser.add_argument(
        "--out", metavar="DIR", help="with a file, its results; by default evals/ and its name"
    )
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")
    options = parser.parse(words)
    path = Path(options.path)
    if path.is_dir() and options.out:
        parser.error("--out goes with a configuration, and not with a folder of results")
    results = ResultsFolder(path if path.is_dir() else out_folder(options.out, path))
    path = _configuration_of(results) if path.is_dir() else path
    study = config.load(path, drawn=results.task_ids(), has_agent=False)
    with progress.bar() as on_row:
        left = in_lab(home, lambda lab: regrading.regrade(lab, study, results, on_row))
    summary = report.write(results)
    text = "\n".join([summary.text(), *(rollout.text() for rollout in left)])
    show(msgspec.to_builtins(summary) | {"not_regraded": left}, text, options.json)
    progress.say(f"Report: {results.folder / 'report.html'}")
    return 0


def _configuration_of(results: ResultsFolder) -> Path:
    path = Path(results.manifest().get("path", ""))
    if not path.is_file():
        advice = f"Run `whorl eval regrade CONFIG.toml --out {results.folder}`."
        raise UsageError(f"The configuration that {results.folder} was run with cannot be found. {advice}")
    return path

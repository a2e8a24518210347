"""`whorl improve`: measuring and improving this project's lessons, with no configuration file."""

import argparse
import contextlib
import math
import os
import sys
from pathlib import Path

from whorl.cli.arguments import Parser
from whorl.cli.experiments import in_lab, show
from whorl.cli.scheduling import changed_since_scheduled, require_time, schedule
from whorl.core import settings
from whorl.core.errors import UsageError
from whorl.core.home import Home, project_root
from whorl.lab import config
from whorl.lab.capture.collection import DEFAULT_FOLDER
from whorl.lab.config import Study
from whorl.lab.improve import gathering, improving, planning
from whorl.lab.improve.arms import name_of
from whorl.lab.improve.planning import Plan
from whorl.lab.results.folder import locked
from whorl.lab.rollouts.progress import say
from whorl.lab.rollouts.runner import Lab
from whorl.lab.tasks.task import digest_of
from whorl.lab.tomlfile import TomlFile
from whorl.models.naming import split_thinking

_AT_ONCE = "in 1s"


def run(words: list[str], home: Home) -> int:
    options = _parse(words)
    if options.when is not None:
        require_time(options.when)
    file_digest = digest_of(TomlFile(Path(options.eval)).text) if options.eval else ""
    if options.pinned not in (None, file_digest):
        raise changed_since_scheduled(options.eval)
    project = project_root(Path.cwd())
    out = _out_folder(home, project, options)
    home.create()
    with locked(out, "`whorl improve`"):
        plan = in_lab(home, lambda lab: _plan(lab, project, out, options))
        tasks_digest = _digest_of_writable_tasks(plan)
        if options.pinned_tasks not in (None, tasks_digest):
            raise changed_since_scheduled(f"A task of {options.eval}")
        say(plan.text())
        if not (options.yes or _is_agreed()):
            say("Nothing was run.")
            return 0
        if options.when is None:
            report = in_lab(home, lambda lab: improving.run(lab, plan))
            show(report, report.text(), options.json)
            return 0
    pin = ("--pinned", file_digest, "--pinned-tasks", tasks_digest) if options.eval else ()
    schedule(home, options.when, _same_command(plan, out, options), plan.present.model.id, options.json, pin)
    return 0


def _parse(words: list[str]) -> argparse.Namespace:
    parser = Parser(
        prog="whorl improve",
        description="Measure this project's lessons and AGENTS.md on tasks from its history and your gated "
        "runs. Retire the lessons that hurt, and add new ones that help. Run it again to resume.",
    )
    flag = parser.add_argument
    source = parser.add_mutually_exclusive_group().add_argument
    source("--test", metavar="CMD", help="the command that runs the project's tests; by default it is found")
    source("--eval", metavar="CONFIG.toml", help="use this evaluation's tasks, model, limits and split")
    flag("--model", metavar="PROVIDER/ID", help="in place of your default model")
    flag("--compare", metavar="PROVIDER/ID", action="append", default=[], help="measure this model too")
    flag("--max-cost", metavar="USD", type=float, help="where to stop; by default at the cost that is stated")
    flag("--yes", "-y", action="store_true", help="do not ask before starting")
    later = parser.add_mutually_exclusive_group().add_argument
    later("--detach", dest="when", action="store_const", const=_AT_ONCE, help="have the daemon run it")
    later("--schedule", dest="when", metavar="WHEN", help="have the daemon run it at times, such as @weekly")
    flag("--out", metavar="DIR", help="for the results; by default in Whorl's home")
    flag("--pinned", help=argparse.SUPPRESS)  # the digest of the file that a schedule was made with
    flag("--pinned-tasks", help=argparse.SUPPRESS)  # and that of its tasks
    flag("--json", action="store_true")
    options = parser.parse(words)
    if options.max_cost is not None and not 0 < options.max_cost < math.inf:
        parser.error("--max-cost must be an amount above 0")
    if options.test is not None and not options.test.strip():
        parser.error("--test needs a command")
    return options


def _out_folder(home: Home, project: Path, options: argparse.Namespace) -> Path:
    """Return the folder for the results. Each configuration has its own, as it has its own tasks."""
    sources = (str(project), os.path.realpath(options.eval)) if options.eval else (str(project),)
    out = Path(os.path.realpath(options.out or home.lab / f"improve-{digest_of(*sources)}"))
    if options.when is not None and _can_agents_write(out, project) and not out.is_relative_to(home.path):
        problem = f"An agent could put results of its own in {out}, and a later run would believe them."
        raise UsageError(f"{problem} Give an --out outside the project.")
    return out


async def _plan(lab: Lab, project: Path, out: Path, options: argparse.Namespace) -> Plan:
    study = await _study(lab, project, out, options)
    return await planning.plan(lab, study, project, options.compare, options.max_cost, out)


async def _study(lab: Lab, project: Path, out: Path, options: argparse.Namespace) -> Study:
    if options.eval:
        study = config.load(Path(options.eval))
        return study.with_model(options.model) if options.model else study
    chosen = settings.load(lab.host.home, Path.cwd(), {})
    name, level = split_thinking(options.model or chosen.default_model)
    provider = None if options.model else chosen.default_provider
    model = await lab.host.catalog(lab.env).choose(name, provider, Path.cwd())
    level = level or chosen.default_thinking_level
    model += f":{level}" if level else ""
    return await gathering.project_study(lab, project, options.test, model, out)


def _is_agreed() -> bool:
    if not sys.stdin.isatty():
        raise UsageError("There is no terminal to ask at. To start, add --yes.")
    print("Start? [y/N] ", end="", file=sys.stderr, flush=True)
    with contextlib.suppress(EOFError):
        return input().strip().lower() in ("y", "yes")
    return False


def _same_command(plan: Plan, out: Path, options: argparse.Namespace) -> list[str]:
    """Return the arguments that carry out the plan unasked, on its models and within its cost."""
    model, *others = map(name_of, (plan.present.model, *plan.other_models))
    words = ["improve", "--yes", f"--model={model}", *(f"--compare={other}" for other in others)]
    words += [f"--max-cost={plan.limit}"] if plan.limit else []
    words += [f"--test={options.test}"] if options.test else []
    words += [f"--eval={os.path.abspath(options.eval)}"] if options.eval else []
    return words + ([f"--out={out}"] if options.out else [])


def _digest_of_writable_tasks(plan: Plan) -> str:
    """Return a digest of the tasks that an agent could rewrite, to steer a run that has no sandbox."""
    tasks = (task for task in plan.study.tasks if task.hidden)
    writable = (task for task in tasks if _can_agents_write(Path(task.hidden[0]), plan.project))
    return digest_of(*((task.id, task.digest, task.readable, task.is_offline) for task in writable))


def _can_agents_write(path: Path, project: Path) -> bool:
    return path.is_relative_to(project) and not path.is_relative_to(project / DEFAULT_FOLDER)

"""`whorl eval mine`."""

from pathlib import Path

import msgspec

from whorl.cli.arguments import Parser, path, positive
from whorl.cli.experiments import in_lab, show
from whorl.core.home import Home, project_root
from whorl.core.text import count
from whorl.lab.capture.collection import DEFAULT_FOLDER, capture_new_runs
from whorl.lab.mine.mining import DEFAULT_MOST, DEFAULT_SECONDS, evident_command, mine
from whorl.lab.rollouts.runner import Lab


def run(words: list[str], home: Home) -> int:
    description = "Turn this repository's commits and new gated runs into tasks for `whorl eval`."
    parser = Parser(prog="whorl eval mine", description=description)
    flag = parser.add_argument
    flag("--test", metavar="CMD", help="runs the tests from the top folder; by default the evident command")
    flag(
        "--out",
        type=path,
        metavar="DIR",
        help=f"the folder of tasks; by default the project's {DEFAULT_FOLDER}",
    )
    most_help = f"make tasks of the newest N commits that can be ({DEFAULT_MOST})"
    flag("--most", type=positive, default=DEFAULT_MOST, metavar="N", help=most_help)
    seconds_help = f"the time limit of one run of the tests ({DEFAULT_SECONDS:g})"
    flag("--seconds", type=positive, default=DEFAULT_SECONDS, metavar="N", help=seconds_help)
    flag("--model", metavar="PROVIDER/ID", help="have this model write the instructions")
    flag("--json", action="store_true", help="print the tasks, and why each other commit was passed over")
    options = parser.parse(words)
    project = project_root(Path.cwd())
    out = Path(options.out or project / DEFAULT_FOLDER)
    test = evident_command(project) if options.test is None else options.test

    async def work(lab: Lab) -> int:
        mined = await mine(lab, project, test, out, options.most, options.seconds, options.model)
        runs = await capture_new_runs(home, project, out, home.sessions)
        captured = [Path(run.folder).name for run in runs if run.folder]
        text = mined.text() + (f"\nCaptured {count(len(captured), 'gated run')} too." if captured else "")
        show(msgspec.to_builtins(mined) | {"captured": captured}, text, options.json)
        return 0 if mined.tasks or captured else 1

    return in_lab(home, work)

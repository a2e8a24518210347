"""`whorl train`."""

import signal
import sys
from pathlib import Path

from whorl.cli.arguments import Parser
from whorl.cli.experiments import show
from whorl.core.home import Home
from whorl.core.text import escaped_controls
from whorl.lab import config
from whorl.lab.train.folder import TrainingFolder
from whorl.lab.train.run import train


def run(words: list[str], home: Home) -> int:
    parser = Parser(
        prog="whorl train",
        description="Train a local model on its own rollouts, and test it on held-out tasks.",
    )
    parser.add_argument("config", metavar="CONFIG.toml")
    parser.add_argument(
        "--out", metavar="DIR", help="for the results; by default trained/ and the file's name"
    )
    parser.add_argument("--model", metavar="local/ID", help="in place of the file's")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    options = parser.parse(words)
    study = config.load(Path(options.config))
    if options.model:
        study = study.with_model(options.model)
    folder = TrainingFolder(Path(options.out or Path("trained", study.path.stem)))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        result = train(study, folder, home)
    except KeyboardInterrupt:
        print("The same command goes on from here.", file=sys.stderr)
        raise
    show(result, result.text(), options.json)
    print(
        escaped_controls(f"Reports: {folder.path}/before/report.html and after/report.html"), file=sys.stderr
    )
    return 0

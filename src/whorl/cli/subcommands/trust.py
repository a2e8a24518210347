"""`whorl trust`."""

import sys
from pathlib import Path

from whorl.cli.arguments import Parser
from whorl.core import settings, trust
from whorl.core.home import Home, project_root
from whorl.core.hosts import remotes
from whorl.core.text import escaped_controls


def run(words: list[str], home: Home) -> int:
    parser = Parser(
        prog="whorl trust",
        description="Let this project loosen limits, name hosts, and run its gates, hooks and MCP servers.",
    )
    parser.add_argument("--revoke", action="store_true")
    options = parser.parse(words)
    root = project_root(Path.cwd())
    home.create()
    if options.revoke:
        trust.record(home, root, None)
        print(escaped_controls(f"{root} is not trusted."))
        return 0
    wanted = settings.asked_for(home, root, lambda problem: print(escaped_controls(problem), file=sys.stderr))
    wanted |= remotes.asked_for(home, root)
    trust.record(home, root, wanted)
    print(escaped_controls(f"{root} is trusted{', with these settings:' if wanted else '.'}"))
    for key, value in wanted.items():
        print(escaped_controls(f"  {key}: {settings.shown(key, value)}"))
    return 0

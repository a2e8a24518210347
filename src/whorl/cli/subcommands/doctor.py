"""`whorl doctor`."""

import asyncio
import os

import msgspec

from whorl.cli.arguments import Parser
from whorl.cli.doctor.checks import Finding, examine
from whorl.core.home import Home
from whorl.core.text import escaped_controls


def run(words: list[str], home: Home) -> int:
    parser = Parser(
        prog="whorl doctor", description="Check Whorl. This calls no model. Exit 1 means a problem."
    )
    parser.add_argument("--fix", action="store_true", help="repair what can be repaired without loss")
    parser.add_argument("--json", action="store_true")
    options = parser.parse(words)
    home.create()
    findings = asyncio.run(examine(home, dict(os.environ), options.fix))
    is_well = all(finding.status != "problem" for finding in findings)
    if options.json:
        print(msgspec.json.encode({"ok": is_well, "checks": findings}).decode())
    else:
        for finding in findings:
            _print(finding)
    return 0 if is_well else 1


def _print(finding: Finding) -> None:
    hint = " `whorl doctor --fix` repairs this." if finding.fixable and finding.status == "problem" else ""
    print(escaped_controls(f"{finding.status:8}{finding.check:10}{finding.detail}{hint}"))
    if finding.command:
        print(escaped_controls(f"{'':18}{finding.command}"))

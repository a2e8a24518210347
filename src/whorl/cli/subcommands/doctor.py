"""`whorl doctor`."""

import asyncio
import os

import msgspec

from whorl.cli.arguments import Parser
from whorl.cli.doctor.checks import examine
from whorl.core.home import Home
from whorl.core.text import inert


def run(words: list[str], home: Home) -> int:
    parser = Parser(
        prog="whorl doctor", description="Check Whorl. This calls no model. Exit 1 means a problem."
    )
    parser.add_argument("--fix", action="store_true", help="repair what can be repaired without loss")
    parser.add_argument("--json", action="store_true")
    options = parser.parse(words)
    home.create()
    findings = asyncio.run(examine(home, dict(os.environ), options.fix))
    is_well = all(each.status != "problem" for each in findings)
    if options.json:
        print(msgspec.json.encode({"ok": is_well, "checks": findings}).decode())
    for each in () if options.json else findings:
        hint = " `whorl doctor --fix` repairs this." if each.fixable and each.status == "problem" else ""
        print(inert(f"{each.status:8}{each.check:10}{each.detail}{hint}"))
        if each.command:
            print(inert(f"{'':18}{each.command}"))
    return 0 if is_well else 1

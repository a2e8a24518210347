"""The command line's flags."""

from __future__ import annotations

import argparse
import contextlib
import os
import re

from whorl import __version__
from whorl.cli.inputs import text_or_file
from whorl.core.errors import UsageError, suggest
from whorl.core.stubs import Request
from whorl.core.text import scrub

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Sequence
    from typing import Any, NoReturn

THINKING = ("off", "minimal", "low", "medium", "high", "xhigh", "max")
_SETTING = "setting:"


def _formatter(prog: str) -> argparse.HelpFormatter:
    """argparse makes one for each flag, and without a width would import shutil to find it."""
    return argparse.RawDescriptionHelpFormatter(
        prog, width=(os.isatty(1) and os.get_terminal_size().columns) or 100
    )


COMPLETING: list[str] = []
"""Given these arguments, a command raises `Completing` in place of running."""


class Completing(Exception):
    """Its argument is the command's parser."""


class Parser(argparse.ArgumentParser):
    """Its errors are one line, with a suggestion."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=_formatter, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message.removeprefix('argument ')}. See {self.prog} --help.")

    def parse(self, arguments: Sequence[str]) -> argparse.Namespace:
        """Flags and words may come in any order, and all after `--` are words."""
        if arguments is COMPLETING:
            raise Completing(self)
        split = arguments.index("--") if "--" in arguments else len(arguments)
        options, unknown = self.parse_known_intermixed_args(arguments[:split])
        if unknown:
            flag = unknown[0].partition("=")[0]
            known = re.findall(r"(?m)(?:^  |, )(--?\w[\w-]*)", self.format_help())
            hint = suggest(flag, known) or f" See {self.prog} --help."
            raise UsageError(f"Unknown {'flag' if flag.startswith('-') else 'argument'} {flag}.{hint}")
        options.literal = list(arguments[split + 1 :])
        return options


def seconds(text: str) -> float:
    try:
        if 0 < float(text) < float("inf"):
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")


def seconds_or_zero(text: str) -> float:
    return 0.0 if text in ("0", "0.0") else seconds(text)


def positive(text: str) -> int:
    if text.isascii() and text.isdecimal() and 0 < len(text.lstrip("0")) < 16:
        return int(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")


def whole(text: str) -> int:
    return 0 if text == "0" else positive(text)


def dollars(text: str) -> float:
    try:
        return seconds(text.removeprefix("$"))
    except argparse.ArgumentTypeError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of dollars") from None


_AUTONOMOUS_LIMITS = {
    "gate-retries": whole,
    "gate-timeout-ms": positive,
    "max-continuations": whole,
    "max-turns": positive,
    "max-tokens": positive,
    "timeout-ms": positive,
}


def path(text: str) -> str:
    """Not yet absolute, since `--cwd` has still to take effect."""
    if not text or "\0" in text:
        raise argparse.ArgumentTypeError(f"{text!r} is not a path")
    return os.path.expanduser(text)


def variable(text: str) -> str:
    if not text.isidentifier():
        raise argparse.ArgumentTypeError("give only the name of a variable, as in --pass-env HF_TOKEN")
    return text


def build(without: Collection[str] = ()) -> Parser:
    """Return the main parser. The options named in `without` have no flag, and keep their defaults."""
    parser = Parser(
        prog="whorl",
        usage="whorl [options] [@file ...] [message ...]",
        description="An agent that works through one persistent IPython kernel.",
        epilog="Exit codes: 0 finished, 1 failed, 2 bad usage, 3 stopped by a limit, 130 interrupted.",
    )

    def adding_to(add_argument: Callable[..., object]) -> Callable[..., None]:
        def flag(*names: str, **options: Any) -> None:
            destination = options.get("dest", names[-1].removeprefix("--").replace("-", "_"))
            if destination not in without:
                add_argument(*names, **options)
            else:
                parser.set_defaults(**{destination: False if options.get("action") == "store_true" else None})

        return flag

    summary = argparse.SUPPRESS if "words" in without else "run in order; @file attaches a file"
    parser.add_argument("words", nargs="*", metavar="message", help=summary)
    flag = adding_to(parser.add_argument)
    flag("-v", "--version", action="version", version=f"whorl {__version__}")

    flag = adding_to(parser.add_argument_group("mode").add_argument)
    flag("-p", "--print", action="store_true", help="do the work, print the final answer and exit")
    flag(
        "--mode",
        choices=["text", "json", "rpc", "acp", "daemon"],
        help="text is -p; json and rpc serve scripts, and acp editors; daemon runs that in the foreground",
    )
    flag("--detach", action="store_true", help="start the work, print the session's id and return")
    flag("--cwd", metavar="DIR", help="work in this directory")

    flag = adding_to(parser.add_argument_group("model").add_argument)
    flag("--model", metavar="PROVIDER/ID[:THINKING]", help="local/<hub repo or path> runs a GGUF here")
    flag("--provider", metavar="NAME")
    flag("--api-key", metavar="KEY")
    flag("--thinking", choices=THINKING)
    flag("--fallback-model", dest=f"{_SETTING}fallbackModel", metavar="PROVIDER/ID", help="for outages")

    session = parser.add_argument_group("session")
    flag = adding_to(session.add_mutually_exclusive_group().add_argument)
    flag("-c", "--continue", dest="latest", action="store_true", help="continue this directory's latest")
    flag("-r", "--resume", nargs="?", const="", metavar="ID|PATH", help="continue the one named")
    flag("--fork", metavar="ID|PATH", help="continue a copy of the one named")
    flag("--no-session", action="store_true", help="delete the session when the run ends")
    session.add_argument("--session-dir", metavar="DIR", help="keep and look for sessions here")

    flag = adding_to(parser.add_argument_group("input").add_argument)
    flag("--context", action="append", metavar="[NAME=]PATH", help="bind a file or folder to a variable")
    flag("--append-system-prompt", action="append", metavar="TEXT|FILE")
    flag(
        "--no-context-files",
        dest=f"{_SETTING}contextFiles",
        action="store_const",
        const=False,
        help="do not load AGENTS.md or CLAUDE.md",
    )
    flag(
        "--skill",
        dest=f"{_SETTING}skills",
        action="append",
        type=path,
        metavar="PATH",
        help="load this skill, or those in it",
    )
    for name, setting, summary in (
        ("--no-skills", "discoverSkills", "load no skill folder that is not named"),
        ("--no-auto-refine", "autoRefine", "refine the harness only when asked"),
    ):
        flag(name, dest=_SETTING + setting, action="store_const", const=False, help=summary)

    flag = adding_to(parser.add_argument_group("sandbox").add_argument)
    flag("--sandbox", dest=f"{_SETTING}sandbox", choices=["workspace", "read-only", "off"])
    for name, setting, kind, metavar, summary in (
        ("--allow-write", "allowWrite", path, "PATH", "let cells write here too"),
        ("--allow-read", "allowRead", path, "PATH", "let cells read what is hidden here"),
        ("--pass-env", "passEnv", variable, "NAME", "let cells see this provider key"),
        ("--allow-host", "allowHosts", str, "HOST", "let cells reach this host too"),
    ):
        flag(name, dest=_SETTING + setting, action="append", type=kind, metavar=metavar, help=summary)
    flag("--no-network", dest=f"{_SETTING}network", action="store_const", const=False, help="for cells")

    flag = adding_to(parser.add_argument_group("limits").add_argument)
    flag("--cell-timeout", dest=f"{_SETTING}cellTimeout", type=seconds, metavar="SECONDS", help="default 600")
    flag("--max-depth", dest=f"{_SETTING}maxDepth", type=whole, metavar="N", help="of sub-agents; default 2")
    flag(
        "--max-outage",
        dest=f"{_SETTING}maxOutage",
        type=seconds_or_zero,
        metavar="SECONDS",
        help="how long to wait for a failing provider; default 1800 with -p",
    )
    flag(
        "--max-cost",
        dest=f"{_SETTING}maxCost",
        type=dollars,
        metavar="USD",
        help="for the session's whole tree",
    )

    flag = adding_to(parser.add_argument_group("unattended").add_argument)
    flag("--goal", metavar="TEXT", help="keep working until the agent shows that this is met")
    flag("--goal-token-budget", type=positive, metavar="N")
    flag(
        "--autonomous",
        action="store_true",
        help="check the work before it may stop; the flags below imply it",
    )
    flag(
        "--autonomous-gate",
        dest=f"{_SETTING}autonomousGates",
        action="append",
        metavar="CMD",
        help="it must exit 0",
    )
    flag(
        "--allow-test-changes",
        dest=f"{_SETTING}allowTestChanges",
        action="store_true",
        default=None,
        help="changing the tests is the task, so gates use the agent's",
    )
    for name, number in _AUTONOMOUS_LIMITS.items():
        flag(
            f"--autonomous-{name}",
            dest=f"{_SETTING}autonomous{name.title().replace('-', '')}",
            type=number,
            metavar="N",
        )

    flag = adding_to(parser.add_argument_group("controls").add_argument)
    flag(
        "--protect",
        dest=f"{_SETTING}protect",
        action="append",
        metavar="GLOB",
        help="the agent may not change it",
    )
    flag("--rule", dest=f"{_SETTING}rules", action="append", metavar="TEXT", help="pinned for every agent")
    flag(
        "--deny", dest=f"{_SETTING}deny", action="append", metavar="REGEX", help="refuse a cell that matches"
    )
    return parser


def opening(options: argparse.Namespace) -> dict[str, Any]:
    """These flags' part of the protocol's `opening`."""
    given = {name: value for name, value in vars(options).items() if value is not None}
    flags = {name.removeprefix(_SETTING): value for name, value in given.items() if name.startswith(_SETTING)}
    if options.autonomous or any(name.startswith("autonomous") for name in flags):
        flags["autonomous"] = True
    if options.goal_token_budget and options.goal is None:
        raise UsageError("--goal-token-budget needs --goal.")
    for given in filter(os.path.isabs, flags.get("allowWrite", ())):
        with contextlib.suppress(OSError):
            os.makedirs(given)  # a tool's folder, before the tool has ever run
    for name in flags.keys() & {"allowWrite", "allowRead"}:
        flags[name] = [_existing(each) for each in flags[name]]
    if "skills" in flags:
        flags["skills"] = [os.path.abspath(each) for each in flags["skills"]]
    if options.api_key:
        _blot_out(options.api_key)
    if options.append_system_prompt:
        flags["appendSystemPrompt"] = "\n\n".join(map(text_or_file, options.append_system_prompt))
    return {
        "unlisted": options.no_session,
        "flags": flags,
        **({"is_cwd_chosen": True} if options.cwd and given.keys() & {"resume", "fork"} else {}),
        **{
            name: given[name]
            for name in (
                "resume",
                "fork",
                "latest",
                "session_dir",
                "model",
                "provider",
                "api_key",
                "thinking",
            )
            if name in given
        },
    }


def goal(options: argparse.Namespace) -> Request[object] | None:
    """Return the request that sets the goal of `--goal`, if there is one."""
    if options.goal is None:
        return None
    from whorl.features.autonomy.stubs import set_goal

    return set_goal(options.goal, options.goal_token_budget)


def _existing(given: str) -> str:
    if not os.path.exists(real := os.path.realpath(given)):
        raise UsageError(f"Cannot allow {given}: it does not exist. Create it, or name the folder above it.")
    if scrub(real) != real:
        raise UsageError(f"Cannot allow {real!a}: its name is not UTF-8.")
    return real


def _blot_out(key: str) -> None:
    """From this process's command line, which any process can read, a cell among them."""
    try:
        with open("/proc/self/stat", "rb") as status, open("/proc/self/mem", "r+b", buffering=0) as memory:
            start, end = map(int, status.read().rpartition(b")")[2].split()[45:47])
            line, secret = os.pread(memory.fileno(), end - start, start), os.fsencode(key) + b"\0"
            os.pwrite(memory.fileno(), line.replace(secret, b"*" * (len(secret) - 1) + b"\0"), start)
    except (OSError, ValueError):
        pass  # there is no /proc

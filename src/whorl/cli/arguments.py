"""The command line's flags, and the request to open a session that they make."""

from __future__ import annotations

import argparse
import contextlib
import os
import re

from whorl import __version__
from whorl.cli.inputs import text_or_file
from whorl.core.errors import UsageError, suggest
from whorl.core.stubs import Request
from whorl.core.text import encodable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Sequence
    from typing import Any, NoReturn

THINKING = ("off", "minimal", "low", "medium", "high", "xhigh", "max")
_SETTING = "setting:"
_PASSED_AS_GIVEN = (
    "name",
    "worktree",
    "resume",
    "fork",
    "latest",
    "session_dir",
    "model",
    "provider",
    "api_key",
    "thinking",
    "attempts",
)


def _formatter(prog: str) -> argparse.HelpFormatter:
    """Make a help formatter with a width, or argparse would import shutil to find one."""
    return argparse.RawDescriptionHelpFormatter(
        prog, width=(os.isatty(1) and os.get_terminal_size().columns) or 100
    )


COMPLETING: list[str] = []
"""Given these arguments, a command raises `Completing` in place of running."""


class Completing(Exception):
    """Raised with a command's parser, so that shell completion can use it."""


class Parser(argparse.ArgumentParser):
    """An argument parser whose errors are one line, with a suggestion."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=_formatter, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message.removeprefix('argument ')}. See {self.prog} --help.")

    def parse(self, arguments: Sequence[str]) -> argparse.Namespace:
        """Parse flags and words in any order. The words after `--` go in `literal`."""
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
    with contextlib.suppress(ValueError):
        if 0 < float(text) < float("inf"):
            return float(text)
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


def path(text: str) -> str:
    """Expand `~` in a path, but leave it relative, since `--cwd` has still to take effect."""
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

    def flag(*names: str, **options: Any) -> None:
        """Add a flag to the current `group`."""
        destination = options.get("dest", names[-1].removeprefix("--").replace("-", "_"))
        if destination not in without:
            group.add_argument(*names, **options)
        else:
            parser.set_defaults(**{destination: False if options.get("action") == "store_true" else None})

    def setting(name: str, key: str, summary: str | None = None, **options: Any) -> None:
        """Add a flag that overrides the setting `key`."""
        flag(name, dest=_SETTING + key, help=summary, **options)

    def list_setting(name: str, key: str, summary: str, metavar: str, **options: Any) -> None:
        setting(name, key, summary, action="append", metavar=metavar, **options)

    def turns_off(name: str, key: str, summary: str) -> None:
        setting(name, key, summary, action="store_const", const=False)

    summary = argparse.SUPPRESS if "words" in without else "run in order; @file attaches a file"
    parser.add_argument("words", nargs="*", metavar="message", help=summary)
    group: Any = parser
    flag("-v", "--version", action="version", version=f"whorl {__version__}")

    group = parser.add_argument_group("mode")
    flag("-p", "--print", action="store_true", help="do the work, print the final answer and exit")
    summary = "text is -p; json and rpc serve scripts, and acp editors; daemon runs that in the foreground"
    flag("--mode", choices=["text", "json", "rpc", "acp", "daemon"], help=summary)
    flag("--login", action="store_true", help="run `whorl login` and exit; editors add this to sign in")
    flag("--detach", action="store_true", help="start the work, print the session's id and return")
    flag("--plan", action="store_true", help="explore read-only, and work only once you approve a plan")
    flag("--cwd", metavar="DIR", help="work in this directory")

    group = parser.add_argument_group("model")
    flag("--model", metavar="PROVIDER/ID[:THINKING]", help="local/<hub repo or path> runs a GGUF here")
    flag("--provider", metavar="NAME")
    flag("--api-key", metavar="KEY")
    flag("--thinking", choices=THINKING)
    setting("--fallback-model", "fallbackModel", "for outages", metavar="PROVIDER/ID")

    session = parser.add_argument_group("session")
    group = session.add_mutually_exclusive_group()
    flag("-c", "--continue", dest="latest", action="store_true", help="continue this directory's latest")
    flag("-r", "--resume", nargs="?", const="", metavar="SESSION", help="continue the one named")
    flag("--fork", metavar="SESSION", help="continue a copy of the one named")
    flag("--no-session", action="store_true", help="delete the session when the run ends")
    session.add_argument("--session-dir", metavar="DIR", help="keep and look for sessions here")
    group = session
    flag("--name", metavar="NAME", help="name the session; the name works wherever its id does")
    summary = "work on a branch and checkout of its own; then see whorl review"
    flag("-w", "--worktree", action="store_const", const=True, help=summary)

    group = parser.add_argument_group("input")
    flag("--context", action="append", metavar="[NAME=]PATH", help="bind a file or folder to a variable")
    flag("--append-system-prompt", action="append", metavar="TEXT|FILE")
    turns_off("--no-context-files", "contextFiles", "do not load AGENTS.md or CLAUDE.md")
    list_setting("--skill", "skills", "load this skill, or those in it", "PATH", type=path)
    turns_off("--no-skills", "discoverSkills", "load no skill folder that is not named")
    turns_off("--no-auto-refine", "autoRefine", "refine the harness only when asked")

    group = parser.add_argument_group("sandbox")
    setting("--sandbox", "sandbox", choices=["workspace", "read-only", "off"])
    list_setting("--allow-write", "allowWrite", "let cells write here too", "PATH", type=path)
    list_setting("--allow-read", "allowRead", "let cells read what is hidden here", "PATH", type=path)
    list_setting("--pass-env", "passEnv", "let cells see this provider key", "NAME", type=variable)
    list_setting("--allow-host", "allowHosts", "let cells reach this host too", "HOST", type=str)
    turns_off("--no-network", "network", "for cells")

    group = parser.add_argument_group("limits")
    setting("--cell-timeout", "cellTimeout", "default 600", type=seconds, metavar="SECONDS")
    setting("--max-depth", "maxDepth", "of sub-agents; default 2", type=whole, metavar="N")
    summary = "how long to wait for a failing provider; default 1800 with -p"
    setting("--max-outage", "maxOutage", summary, type=seconds_or_zero, metavar="SECONDS")
    setting("--max-cost", "maxCost", "for the session's whole tree", type=dollars, metavar="USD")

    group = parser.add_argument_group("unattended")
    flag("--goal", metavar="TEXT", help="keep working until the agent shows that this is met")
    flag("--goal-token-budget", type=positive, metavar="N")
    summary = "check the work before it may stop; the flags below imply it"
    flag("--autonomous", action="store_true", help=summary)
    list_setting("--autonomous-gate", "autonomousGates", "it must exit 0", "CMD")
    summary = "changing the tests is the task, so gates use the agent's"
    setting("--allow-test-changes", "allowTestChanges", summary, action="store_true", default=None)
    setting("--autonomous-gate-retries", "autonomousGateRetries", type=whole, metavar="N")
    setting("--autonomous-gate-timeout-ms", "autonomousGateTimeoutMs", type=positive, metavar="N")
    setting("--autonomous-max-continuations", "autonomousMaxContinuations", type=whole, metavar="N")
    setting("--autonomous-max-turns", "autonomousMaxTurns", type=positive, metavar="N")
    setting("--autonomous-max-tokens", "autonomousMaxTokens", type=positive, metavar="N")
    setting("--autonomous-timeout-ms", "autonomousTimeoutMs", type=positive, metavar="N")

    summary = "start attempts whenever the gates have failed N times"
    setting("--autonomous-attempts-after", "autonomousAttemptsAfter", summary, type=positive, metavar="N")
    setting("--autonomous-attempts", "autonomousAttempts", "how many; default 4", type=positive, metavar="N")

    group = parser.add_argument_group("attempts")
    flag("--attempts", type=positive, metavar="N", help="try the first message N ways; the gates choose")
    setting("--attempts-score", "attemptsScore", "it prints a number, and the highest wins", metavar="CMD")
    list_setting("--attempts-model", "attemptsModels", "given to the attempts in turn", "PROVIDER/ID")
    list_setting("--attempts-hint", "attemptsHints", "given to the attempts in turn", "TEXT")

    group = parser.add_argument_group("controls")
    list_setting("--protect", "protect", "the agent may not change it", "GLOB")
    list_setting("--rule", "rules", "pinned for every agent", "TEXT")
    list_setting("--deny", "deny", "refuse a cell that matches", "REGEX")
    return parser


def opening(options: argparse.Namespace) -> dict[str, Any]:
    """Return the flags' part of the protocol's `opening`."""
    given = {name: value for name, value in vars(options).items() if value is not None}
    flags = {name.removeprefix(_SETTING): value for name, value in given.items() if name.startswith(_SETTING)}
    if options.autonomous or any(name.startswith("autonomous") for name in flags):
        flags["autonomous"] = True
    if options.goal_token_budget and options.goal is None:
        raise UsageError("--goal-token-budget needs --goal.")
    for folder in filter(os.path.isabs, flags.get("allowWrite", ())):
        with contextlib.suppress(OSError):
            os.makedirs(folder)  # a tool's folder, before the tool has ever run
    for name in flags.keys() & {"allowWrite", "allowRead"}:
        flags[name] = [_existing(allowed) for allowed in flags[name]]
    if "skills" in flags:
        flags["skills"] = [os.path.abspath(skill) for skill in flags["skills"]]
    if options.api_key:
        _hide_from_command_line(options.api_key)
    if options.append_system_prompt:
        flags["appendSystemPrompt"] = "\n\n".join(map(text_or_file, options.append_system_prompt))
    request = {name: given[name] for name in _PASSED_AS_GIVEN if name in given}
    if options.plan:
        request["plan"] = True
    if options.cwd and given.keys() & {"resume", "fork"}:
        request["is_cwd_chosen"] = True
    return request | {"unlisted": options.no_session, "flags": flags}


def goal(options: argparse.Namespace) -> Request[object] | None:
    """Return the request that sets the goal of `--goal`, if there is one."""
    if options.goal is None:
        return None
    from whorl.features.autonomy.stubs import set_goal

    return set_goal(options.goal, options.goal_token_budget)


def _existing(given: str) -> str:
    real = os.path.realpath(given)
    if not os.path.exists(real):
        raise UsageError(f"Cannot allow {given}: it does not exist. Create it, or name the folder above it.")
    if encodable(real) != real:
        raise UsageError(f"Cannot allow {real!a}: its name is not UTF-8.")
    return real


def _hide_from_command_line(key: str) -> None:
    """Overwrite a key in this process's command line, which any process, even a cell, can read."""
    try:
        with open("/proc/self/stat", "rb") as status, open("/proc/self/mem", "r+b", buffering=0) as memory:
            start, end = map(int, status.read().rpartition(b")")[2].split()[45:47])
            line = os.pread(memory.fileno(), end - start, start)
            secret = os.fsencode(key) + b"\0"
            os.pwrite(memory.fileno(), line.replace(secret, b"*" * (len(secret) - 1) + b"\0"), start)
    except (OSError, ValueError):
        pass  # there is no /proc

"""The entry point: choose what to run, and turn its ending into an exit code."""

from __future__ import annotations

import gc
import io
import os
import sys

from whorl.cli.subcommand_list import SUBCOMMANDS
from whorl.client import launch
from whorl.core.errors import UsageError, WhorlError
from whorl.core.home import Home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn


def main() -> NoReturn:
    gc.set_threshold(50_000)  # imports make no garbage
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # it is closed, and a lock or a socket must not take its number
            setattr(sys, name, open(os.open(os.devnull, os.O_RDWR), "r" if name == "stdin" else "w"))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        code = _run(sys.argv[1:])
        sys.stdout.flush()
        sys.exit(code)
    except BrokenPipeError:
        _exit(0)
    except (WhorlError, OSError) as error:
        if isinstance(error, FileNotFoundError) and error.filename is None:  # only `os.getcwd` names none
            _exit(2, "whorl: The current directory no longer exists.")
        _exit(2 if isinstance(error, UsageError) else 1, f"whorl: {error}")
    except KeyboardInterrupt:
        _exit(130, "whorl: Interrupted.")


def _exit(code: int, message: str = "") -> NoReturn:
    """Exit with a code and a message, whether or not stdout and stderr can be written."""
    from whorl.frontends.printing.progress import Progress, discard

    try:
        sys.stdout.flush()
    except OSError:
        discard(sys.stdout)
    if message:
        Progress(sys.stderr).line(message)
    sys.exit(code)


def _run(words: list[str]) -> int:
    home = Home.locate(os.environ)
    if "_ARGCOMPLETE" in os.environ:  # the shell asks what may come next
        from whorl.cli.subcommands import completion

        completion.offer(home)
    if words and words[0] in SUBCOMMANDS:
        import importlib

        return int(importlib.import_module(f"whorl.cli.subcommands.{words[0]}").run(words[1:], home))
    if {"-p", "--print", "--detach"} & set(words):
        launch.start(home)  # now, so that it loads while the flags and the input are read
    from whorl.cli import arguments, mistyped_commands

    parser = arguments.build()
    listing = "".join(f"  {name:<12}{summary}\n" for name, summary in SUBCOMMANDS.items())
    parser.epilog = f"subcommands, each with its own --help:\n{listing}\n{parser.epilog}"
    try:
        options = parser.parse(words)
    except UsageError:
        if not {"-p", "--print"} & set(words):  # the flags may be those of the command that was meant
            mistyped_commands.refuse_command(words[0])
        raise
    mistyped_commands.refuse_lone_word(words, options)
    home.create()
    if options.login:
        from whorl.cli.subcommands import login

        provider = options.provider or (options.model or "").rpartition("/")[0].partition("/")[0]
        return login.run([provider] if provider else [], home)
    if options.mode == "daemon":
        if words not in (["--mode", "daemon"], ["--mode=daemon"]):
            parser.error("--mode daemon takes no other flag or message: each session brings its own")
        launch.run_in_foreground(home)
    try:
        os.chdir(os.path.expanduser(options.cwd) if options.cwd else os.getcwd())
    except OSError as error:
        folder = options.cwd or "the current directory"
        raise UsageError(f"Cannot work in {folder}: {error.strerror}.") from None
    if options.mode in ("json", "rpc") and options.detach:
        parser.error(f"--detach prints only an id, so it cannot go with --mode {options.mode}")
    if options.mode in ("json", "rpc", "acp"):
        from whorl.cli import protocol_modes

        return protocol_modes.MODES[options.mode](options, home)
    if not (options.print or options.mode or options.detach) and sys.stdin.isatty() and sys.stdout.isatty():
        from whorl.cli import interactive

        return interactive.run(options, home)
    from whorl.cli import printing

    return printing.run(options, home)

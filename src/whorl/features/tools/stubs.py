"""Stubs of the commands for the shell, jobs, edits and the web."""

from whorl.core.stubs import Json, stub


@stub("shell.run")
def run_shell(command: str, hidden: bool = ...) -> Json: ...
@stub("shell.stop")
def stop_shell() -> None: ...

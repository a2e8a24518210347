"""Noticing commands that fail inside a script or a pipeline, whose exit code is only the last one's."""

import contextlib
import os
import re
import shlex
import signal

from whorl.core.text import clip, encodable
from whorl.kernel.inside.shell_commands.shell_process import shell_path
from whorl.kernel.inside.state import state

_MOST_RECORDED = 100
_MOST_SHOWN = 5
_MOST_STEPS = 5000
"""A trap before each command slows a long loop, so after this many only the last pipeline is looked at."""
_PIPE = re.compile(r"(?<!\|)\|(?!\|)")
_HARMLESS_IN_A_PIPE = ("0", str(128 + signal.SIGPIPE))
"""A command is ended by SIGPIPE when the next has read enough, as `head` does."""
_MAY_HIDE_A_FAILURE = "[[ $_whorl_codes == *[1-9]*' 0' && $_whorl_codes != \"${_whorl_seen-}\" ]]"
"""Each command of the next pipeline sees the same codes again, so only a change counts."""


class ScriptFailures:
    """The failures in one script. Bash traps record them in a file, and the script goes on as usual."""

    def __init__(self) -> None:
        self._path = state.job_folder / f"failures-{os.urandom(4).hex()}"

    def watched(self, script: str) -> tuple[str, dict[str, str]]:
        """Return the script with a first step that sets the traps, and the environment that holds them."""
        traps = []
        if ";" in script or "\n" in script.strip():
            traps.append(_trap("ERR", "$?", self._record("$BASH_COMMAND")))
        if _PIPE.search(script):
            traps += self._pipeline_traps()
        if not traps or os.path.basename(shell_path()) != "bash":
            return script, {}
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
        return f'eval "$_whorl_traps"; {script}', {"_whorl_traps": "".join(traps) + "unset _whorl_traps"}

    def report(self, exit_code: int | None) -> None:
        """Tell the model of the failures, except the one that gave the script its `exit_code`."""
        try:
            records = self._path.read_text("utf-8", "replace").split("\0")[:-1]
            self._path.unlink()
        except OSError:
            return
        if records and records[-1].startswith(f"{exit_code}:"):
            records.pop()
        notes = list(filter(None, map(_describe, dict.fromkeys(records))))
        if len(notes) > _MOST_SHOWN:
            notes[_MOST_SHOWN:] = ["More of its commands failed too."]
        state.notes += [note for note in notes if note not in state.notes]

    def _pipeline_traps(self) -> list[str]:
        """Return traps that look at the last pipeline's exit codes before each command and at the end."""
        codes = "${PIPESTATUS[@]-}"
        at_exit = f"if {_MAY_HIDE_A_FAILURE}; then {self._record('$BASH_COMMAND')}; fi"
        before_command = (
            f"if {_MAY_HIDE_A_FAILURE}; then {self._record('${_whorl_previous-}')}; fi; "
            "_whorl_seen=$_whorl_codes _whorl_previous=$BASH_COMMAND; "
            f"(( (_whorl_steps = ${{_whorl_steps:-0}} + 1) < {_MOST_STEPS} )) || trap - DEBUG"
        )
        return [_trap("EXIT", codes, at_exit), _trap("DEBUG", codes, before_command)]

    def _record(self, command: str) -> str:
        """Return shell code that appends the exit codes and `command` to the file."""
        is_enough = f"(( (_whorl_failed = ${{_whorl_failed:-0}} + 1) > {_MOST_RECORDED} ))"
        write = f'builtin printf "%s:%s\\0" "$_whorl_codes" "{command}" >> {shlex.quote(str(self._path))}'
        return f"{is_enough} || {write} || :"


def _trap(event: str, codes: str, action: str) -> str:
    """Return shell code that sets a trap, which runs `action` with `codes` in `$_whorl_codes`.

    Bash itself keeps `$?`. The last step puts `$_` back, and the redirection silences `set -x`.
    """
    steps = f'_whorl_codes="{codes}" _whorl_last=$_; {action}; : "$_whorl_last"'
    # The DEBUG trap also runs between the steps of the others, so each needs variables of its own.
    steps = re.sub(r"_whorl_(?=codes|last)", f"_whorl_{event}_", steps)
    return f"trap {shlex.quote(f'{{ {steps}; }} 2>/dev/null')} {event}; "


def _describe(record: str) -> str | None:
    codes, _, command = record.partition(":")
    *earlier, last = codes.split(" ")
    shown = encodable(clip(" ".join(command.split()), 100))
    if failed := [code for code in earlier if code not in _HARMLESS_IN_A_PIPE]:
        return f"In the pipeline that ends with `{shown}`, a command failed with exit code {failed[0]}."
    if earlier or command.startswith(("((", "let ")):  # arithmetic "fails" whenever its value is 0
        return None
    return f"`{shown}` failed with exit code {last}, and the script went on."

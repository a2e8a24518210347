"""Commands that fail in the middle of a script, whose exit code tells only of the last one."""

import contextlib
import os
import shlex

from whorl.kernel.api.shell import shell_path
from whorl.kernel.inside.state import state
from whorl.text import clip, scrub

_MOST_RECORDED = 100
_MOST_SHOWN = 5


class ScriptFailures:
    """An ERR trap records them in a file. The script goes on as it would have, with the same `$?`."""

    def __init__(self) -> None:
        self._path = state.job_folder / f"failures-{os.urandom(4).hex()}"

    def watched(self, script: str) -> str:
        """The script with the trap, which shares its first line so that line numbers hold."""
        is_one_command = ";" not in script and "\n" not in script.strip()
        if is_one_command or os.path.basename(shell_path()) != "bash":
            return script
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
        record = f'builtin printf "%s %s\\0" "$_whorl_code" "$BASH_COMMAND" >> {shlex.quote(str(self._path))}'
        is_enough = f"(( (_whorl_failed = ${{_whorl_failed:-0}} + 1) > {_MOST_RECORDED} ))"
        # The last command puts `$_` back, and the redirection keeps the trap out of what `set -x` prints.
        steps = f'_whorl_code=$? _whorl_last=$_; {is_enough} || {record} || :; : "$_whorl_last"'
        action = f"{{ {steps}; }} 2>/dev/null"
        return f"trap {shlex.quote(action)} ERR; {script}"

    def report(self, exit_code: int | None) -> None:
        """Tell the model of them, except for the one that gave the script its `exit_code`."""
        try:
            records = self._path.read_text("utf-8", "replace").split("\0")[:-1]
            self._path.unlink()
        except OSError:
            return
        if records and records[-1].startswith(f"{exit_code} "):
            records.pop()
        notes = []
        for record in dict.fromkeys(records):
            code, _, command = record.partition(" ")
            if not command.startswith(("((", "let ")):  # arithmetic "fails" whenever its value is 0
                shown = scrub(clip(" ".join(command.split()), 100))
                notes.append(f"`{shown}` failed with exit code {code}, and the script went on.")
        if len(notes) > _MOST_SHOWN:
            notes[_MOST_SHOWN:] = ["More of its commands failed too."]
        state.notes += [note for note in notes if note not in state.notes]

"""Putting a task's tests folder where its grader can run it."""

import os
import re
import shlex
from pathlib import Path

from whorl.core.text import decode, encoding_of
from whorl.features.autonomy.grading.probing import keeping_probes
from whorl.lab.tasks import archives

_WHOLE_PATH = r"(?<![\w./}}~)\"'*-]){0}(?![\w.-])|(?<=[\s=][\"']){0}(?![\w.-])"


def install(packed: bytes, tests: Path, logs: Path) -> None:
    """Unpack a grader, and adapt its shell scripts to this machine."""
    archives.unpack(packed, tests)
    for script in (path for path in tests.rglob("*.sh") if path.is_file() and not path.is_symlink()):
        script.write_bytes(os.fsencode(keeping_probes(adapted(text_of(script), tests, logs))))
        script.chmod(0o755)


def text_of(script: Path) -> str:
    """Return a script as a shell can read it, however it was saved."""
    text = script.read_bytes()
    if (encoding_of(text) or "").startswith(("utf-16", "utf-32")):
        text = decode(text).encode()
    return os.fsdecode(text.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n"))


def adapted(script: str, tests: Path, logs: Path) -> str:
    """Put these two folders in the place of the names that Harbor's tasks have for them in a container."""
    return with_folder(with_folder(script, "/logs/verifier", logs), "/tests", tests)


def with_folder(script: str, theirs: str, ours: Path) -> str:
    """Put the folder `ours` wherever a script has the absolute path `theirs`."""
    return re.sub(_WHOLE_PATH.format(theirs), lambda _: str(ours), script)


def command_for(script: Path) -> str:
    """Return the command that runs a script."""
    return f"{interpreter(script)} {shlex.quote(str(script))}"


def interpreter(script: Path) -> str:
    first = text_of(script).lstrip("\n").partition("\n")[0]
    return (first[2:].strip() if first.startswith("#!") else "") or "bash"

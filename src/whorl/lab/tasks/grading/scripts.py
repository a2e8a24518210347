"""Putting a task's tests folder where its grader can run it."""

import os
import re
from pathlib import Path

from whorl.core.text import decode, encoding_of
from whorl.lab.tasks import archives

_WHOLE_PATH = rb"(?<![\w./}~)\"'*-])%b(?![\w.-])|(?<=[\s=][\"'])%b(?![\w.-])"


def install(packed: bytes, tests: Path, logs: Path) -> None:
    """Unpack a grader, and adapt its shell scripts to this machine."""
    archives.unpack(packed, tests)
    logs.mkdir()
    for script in (path for path in tests.rglob("*.sh") if path.is_file() and not path.is_symlink()):
        text = script.read_bytes()
        if (encoding_of(text) or "").startswith(("utf-16", "utf-32")):  # which no shell reads
            text = decode(text).encode()
        text = text.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
        # Harbor's tasks know these two places by their names in a container.
        for theirs, ours in ((b"/logs/verifier", logs), (b"/tests", tests)):
            text = re.sub(_WHOLE_PATH % (theirs, theirs), os.fsencode(ours), text)
        script.write_bytes(text)
        script.chmod(0o755)


def interpreter(tests: Path) -> str:
    first = decode((tests / "test.sh").read_bytes()).lstrip("\n").partition("\n")[0]
    return (first[2:].strip() if first.startswith("#!") else "") or "bash"

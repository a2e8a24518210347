"""Putting a task's tests folder where its grader can run it."""

import os
import re
from pathlib import Path

from whorl.core.text import decode, encoding_of
from whorl.features.autonomy.grading.probing import keeping_probes
from whorl.lab.tasks import archives

_WHOLE_PATH = r"(?<![\w./}}~)\"'*-]){0}(?![\w.-])|(?<=[\s=][\"']){0}(?![\w.-])"


def install(packed: bytes, tests: Path, logs: Path) -> None:
    """Unpack a grader, and adapt its shell scripts to this machine."""
    archives.unpack(packed, tests)
    for script in (path for path in tests.rglob("*.sh") if path.is_file() and not path.is_symlink()):
        text = script.read_bytes()
        if (encoding_of(text) or "").startswith(("utf-16", "utf-32")):  # which no shell reads
            text = decode(text).encode()
        text = text.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
        script.write_bytes(os.fsencode(keeping_probes(adapted(os.fsdecode(text), tests, logs))))
        script.chmod(0o755)


def adapted(script: str, tests: Path, logs: Path) -> str:
    """Put these two folders in the place of the names that Harbor's tasks have for them in a container."""
    for theirs, ours in (("/logs/verifier", logs), ("/tests", tests)):
        script = re.sub(_WHOLE_PATH.format(theirs), str(ours).replace("\\", r"\\"), script)
    return script


def interpreter(tests: Path) -> str:
    first = decode((tests / "test.sh").read_bytes()).lstrip("\n").partition("\n")[0]
    return (first[2:].strip() if first.startswith("#!") else "") or "bash"

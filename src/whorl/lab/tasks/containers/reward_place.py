"""Having a container's grader write its reward where the agent's processes do not expect it."""

import io
import re
import secrets
import tarfile

from whorl.lab.tasks.grading import rewards

LOGS = "/logs/verifier"

_SCRIPT = "test.sh"
_COMMENT = re.compile(rb"(?m)^[ \t]*#.*")
_USUAL_PLACE = re.compile(rb"(>[ \t]*[\"']?)/logs/verifier(?=/reward\.(?:txt|json))")
_ANY_WRITE = re.compile(_USUAL_PLACE.pattern + rb"/reward|>[ \t]*\"?\$\{?REWARD_FILE")
_NO_CREDIT = re.compile(rb"echo +[\"']?0(?:\.0)?[\"']? *>")


def moved(tests: bytes) -> tuple[bytes, str]:
    """Return an archive of tests, and the folder in which they write their reward. This blocks.

    The folder has a new random name if only the redirections of `test.sh` give the reward. Otherwise some
    program may have the usual folder built in, and nothing is changed.
    """
    with tarfile.open(fileobj=io.BytesIO(tests)) as archive:
        files = {
            each: file.read() for each in archive if each.isfile() and (file := archive.extractfile(each))
        }
        members = archive.getmembers()
    script = next((each for each in files if each.name == _SCRIPT), None)
    if not script or not _alone_gives_reward(
        files[script], [files[each] for each in files if each != script]
    ):
        return tests, LOGS
    place = f"/.whorl-{secrets.token_hex(8)}"
    files[script] = _USUAL_PLACE.sub(rb"\1" + place.encode(), files[script])
    script.size = len(files[script])
    script.pax_headers = {}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for member in members:
            archive.addfile(member, io.BytesIO(files[member]) if member in files else None)
    return packed.getvalue(), place


def _alone_gives_reward(script: bytes, others: list[bytes]) -> bool:
    """Tell whether a script writes more than a zero, and nothing else of the grader's names a reward."""
    commands = _COMMENT.sub(b"", script)
    rest = b"\n".join((_ANY_WRITE.sub(b"", commands), *others)).decode("latin-1")
    return bool(_ANY_WRITE.search(_NO_CREDIT.sub(b"", commands))) and not rewards.MENTION.search(rest)

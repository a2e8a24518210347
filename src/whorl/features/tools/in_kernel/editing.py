"""`edit()`: replace one piece of a file, and leave every other byte as it was."""

import difflib
import os
import re
import stat
from pathlib import Path

from whorl.core import files
from whorl.core.errors import WhorlError
from whorl.core.secrets.marker import MARKER
from whorl.core.text import clip, decode, encodable, encoding_of, unix_lines
from whorl.features.tools import stubs
from whorl.kernel.inside.functions.calling import checked, ready, wrong
from whorl.kernel.inside.link import link
from whorl.kernel.inside.state import state
from whorl.safety.masking.stubs import real_edit

_LINE_END = r"(?:\r\n|(?<!\r)\n|\r(?!\n))"
_CONTEXT_LINES = 3
_LONGEST_DIFF = 20_000


class EditError(WhorlError, ValueError):
    pass


@checked
def edit(path: str | os.PathLike[str], old_str: str, new_str: str) -> str:
    """Replace the one place where `old_str` occurs in a file with `new_str`.

    It must match exactly once, indentation included; if not, nothing changes and the error shows the near
    misses. Write line ends as \\n: the file keeps its own line ends, encoding and permissions.
    A masked secret that is in both strings keeps its real value.
    To create a file, use Path(path).write_text(...).
    """
    if not (isinstance(path, str | os.PathLike) and isinstance(old_str, str) and isinstance(new_str, str)):
        raise wrong(edit, "path, old_str and new_str must be strings")
    if not old_str:
        raise EditError("old_str is empty. To create or overwrite a file, use Path(path).write_text(...).")
    target = Path(path).expanduser().resolve()
    before = target.read_bytes()
    old, new = unix_lines(old_str), unix_lines(new_str)
    codec = _exact_codec(before)
    if codec is None:
        raise EditError(f"{path} is not a text file.")
    if MARKER in old + new:
        old, new = _with_real_secrets(decode(before), old, new)
    text = before.decode(codec, "surrogateescape")
    match = _find(text, old.removeprefix("\ufeff"), str(path), before)
    ends = re.search(_LINE_END, match[0]) or re.compile(_LINE_END).search(text, match.end())
    ends = ends or re.search(_LINE_END, text)
    # In a file with mixed line ends, each line keeps its own.
    replaced = iter(re.findall(_LINE_END, match[0]))
    new = re.sub("\n", lambda _: next(replaced, ends[0] if ends else "\n"), new)
    try:
        start = len(text[: match.start()].encode(codec, "surrogateescape"))
        end = start + len(match[0].encode(codec, "surrogateescape"))
        after = before[:start] + new.encode(codec, "surrogateescape") + before[end:]
    except UnicodeEncodeError as error:
        unfit = error.object[error.start]
        raise EditError(
            f"{path} is in {codec}, which has no {unfit!r}. Convert the file to UTF-8 first."
        ) from None
    with state.uninterrupted():
        _write(target, after)
    line = _line_of(text, match.start())
    link.tell(stubs.file_edited(encodable(str(target)), _diff(decode(before), decode(after), line)))
    return ready(f"Edited {path} at line {line}.")


def _exact_codec(data: bytes) -> str | None:
    """Return the file's codec, in a form that reads a BOM as a character and never writes one itself."""
    codec = encoding_of(data)
    if codec in ("utf-16", "utf-32"):
        return f"{codec}-le" if data.startswith(b"\xff\xfe") else f"{codec}-be"
    return "utf-8" if codec == "utf-8-sig" else codec


def _with_real_secrets(text: str, old: str, new: str) -> tuple[str, str]:
    """Return the strings of an edit with the file's own secrets in the place of the markers."""
    try:
        real_old, real_new = link.call(real_edit(text, old, new)).result()
    except WhorlError as error:
        raise EditError(str(error)) from None
    return real_old, real_new


def _find(text: str, old: str, path: str, data: bytes) -> re.Match[str]:
    pattern = re.compile(_LINE_END.join(map(re.escape, old.split("\n"))))
    matches: list[re.Match[str]] = []
    match = pattern.search(text)
    while match and len(matches) <= 10:
        matches.append(match)
        match = pattern.search(text, match.start() + 1)  # matches may overlap
    if not matches:
        raise EditError(f"old_str is not in {path}.{_near_misses(decode(data), old)}")
    if len(matches) > 1:
        lines = ", ".join(str(_line_of(text, match.start())) for match in matches[:10])
        more = " and more" if len(matches) > 10 else ""
        raise EditError(f"old_str matches {path} at lines {lines}{more}. Add nearby lines to make it unique.")
    return matches[0]


def _line_of(text: str, position: int) -> int:
    return unix_lines(text[:position]).count("\n") + 1


def _near_misses(text: str, old: str) -> str:
    """Return the parts of the text that are most like `old`, for an error."""
    lines = text.split("\n")
    wanted = old.strip("\n").split("\n")
    bare = [line.strip() for line in lines]
    offset, longest = max(enumerate(line.strip() for line in wanted), key=lambda pair: len(pair[1]))
    close = set(difflib.get_close_matches(longest[:500], set(bare[:50_000]), n=5, cutoff=0.6))
    starts = [max(0, at - offset) for at, line in enumerate(bare) if line in close or longest in line][:50]

    def likeness(start: int) -> float:
        window = "\n".join(lines[start : start + len(wanted)])
        return difflib.SequenceMatcher(None, window[:2000], old[:2000]).ratio()

    shown = []
    for start in sorted(dict.fromkeys(starts), key=likeness, reverse=True)[:3]:
        window = lines[start : start + len(wanted)]
        remark = " (only whitespace differs)" if " ".join(window).split() == old.split() else ""
        body = "\n".join(f"{start + 1 + at:>5}| {clip(line, 200)}" for at, line in enumerate(window[:30]))
        shown.append(f"\nClose, at line {start + 1}{remark}:\n{body}")
    return "".join(shown) or " Nothing is close to it: read the file again."


def _write(target: Path, data: bytes) -> None:
    status = target.stat()
    # Replacing is atomic, but would cut hard links, change the owner or get round a read-only mode.
    if status.st_nlink == 1 and status.st_uid == os.geteuid() and os.access(target, os.W_OK):
        try:
            return files.replace(target, data, stat.S_IMODE(status.st_mode))
        except PermissionError:
            pass
    with target.open("r+b") as file:
        file.write(data)
        file.truncate()
    return None


def _diff(before: str, after: str, line: int) -> str:
    """Return a unified diff. Only the lines around the edit are compared, so a large file costs little."""
    old, new = before.split("\n"), after.split("\n")
    start = max(0, line - 1 - _CONTEXT_LINES)
    same_end = 0
    while same_end < min(len(old), len(new)) - line and old[-1 - same_end] == new[-1 - same_end]:
        same_end += 1
    end = -(same_end - _CONTEXT_LINES) if same_end > _CONTEXT_LINES else None
    hunks = list(difflib.unified_diff(old[start:end], new[start:end], lineterm="", n=_CONTEXT_LINES))[2:]

    def renumber(match: re.Match[str]) -> str:
        return f"{match[1]}{int(match[2]) + start}"

    numbered = (re.sub(r"([-+])(\d+)", renumber, row) if row.startswith("@@") else row for row in hunks)
    return clip("\n".join(numbered), _LONGEST_DIFF)

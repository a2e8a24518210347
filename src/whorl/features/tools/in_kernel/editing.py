"""`edit()`: replace one piece of a file, and leave every other byte as it was."""

import difflib
import os
import re
import stat
from pathlib import Path

from whorl.core import files
from whorl.core.errors import WhorlError
from whorl.core.secrets.marker import MARKER
from whorl.core.text import clip, decode, scrub, sniff, unix_lines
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
    codec, bom = sniff(before)
    if codec is None:
        raise EditError(f"{path} is not a text file.")
    if MARKER in old + new:
        old, new = _with_real_secrets(decode(before), old, new)
    # This decoding is lossless, so encoding again gives back all bytes outside the match.
    handler = "surrogateescape" if codec == "utf-8" else "surrogatepass"
    text = before[bom:].decode(codec, handler)
    match = _find(text, old.removeprefix("\ufeff"), str(path), before)
    if _is_western(text):
        new = _to_western(new, str(path))
    ends = re.search(_LINE_END, match[0]) or re.compile(_LINE_END).search(text, match.end())
    ends = ends or re.search(_LINE_END, text)
    # In a file with mixed line ends, each line keeps its own.
    replaced = iter(re.findall(_LINE_END, match[0]))
    new = re.sub("\n", lambda _: next(replaced, ends[0] if ends else "\n"), new)
    changed = text[: match.start()] + new + text[match.end() :]
    after = before[:bom] + changed.encode(codec, handler)
    with state.uninterrupted():
        _write(target, after)
    line = _line_of(text, match.start())
    link.tell(stubs.file_edited(scrub(str(target)), _diff(decode(before), decode(after), line)))
    return ready(f"Edited {path} at line {line}.")


def _with_real_secrets(text: str, old: str, new: str) -> tuple[str, str]:
    """Return the strings of an edit with the file's own secrets in the place of the markers."""
    try:
        real_old, real_new = link.call(real_edit(text, old, new)).result()
    except WhorlError as error:
        raise EditError(str(error)) from None
    return real_old, real_new


def _find(text: str, old: str, path: str, data: bytes) -> re.Match[str]:
    pattern = re.compile("".join(_pattern_for(piece) for piece in re.split(r"([\n\x80-\U0010ffff])", old)))
    matches: list[re.Match[str]] = []
    while len(matches) <= 10 and (match := pattern.search(text, matches[-1].start() + 1 if matches else 0)):
        matches.append(match)
    if not matches:
        raise EditError(f"old_str is not in {path}.{_near_misses(decode(data), old)}")
    if len(matches) > 1:
        lines = ", ".join(str(_line_of(text, match.start())) for match in matches[:10])
        more = " and more" if len(matches) > 10 else ""
        raise EditError(f"old_str matches {path} at lines {lines}{more}. Add nearby lines to make it unique.")
    return matches[0]


def _pattern_for(piece: str) -> str:
    if piece == "\n":
        return _LINE_END
    if not piece.isascii() and (byte := _western_byte(piece)):
        return f"[{piece}{byte}]"
    return re.escape(piece)


def _western_byte(character: str) -> str:
    """How the character's Windows-1252 byte looks in losslessly decoded text; empty if it has none."""
    byte = character.encode("cp1252", "ignore") or character.encode("latin-1", "ignore")
    return byte.decode("ascii", "surrogateescape")


def _is_western(text: str) -> bool:
    """Whether more of its non-ASCII characters are stray bytes than proper UTF-8."""
    beyond_ascii = re.findall(r"[^\x00-\x7f]", text)
    return sum("\udc80" <= character <= "\udcff" for character in beyond_ascii) * 2 > len(beyond_ascii)


def _to_western(new: str, path: str) -> str:
    if unfit := [character for character in new if not _western_byte(character)]:
        raise EditError(f"{path} is in Latin-1, which has no {unfit[0]!r}. Convert the file to UTF-8 first.")
    return "".join(map(_western_byte, new))


def _line_of(text: str, position: int) -> int:
    return unix_lines(text[:position]).count("\n") + 1


def _near_misses(text: str, old: str) -> str:
    lines, wanted = text.split("\n"), old.strip("\n").split("\n")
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
        same_words = " ".join(window).split() == old.split()
        body = "\n".join(f"{start + 1 + at:>5}| {clip(line, 200)}" for at, line in enumerate(window[:30]))
        shown.append(f"\nClose, at line {start + 1}{' (only whitespace differs)' * same_words}:\n{body}")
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
    """A unified diff. Only the lines around the edit are compared, so that a large file costs little."""
    old, new = before.split("\n"), after.split("\n")
    start, same_end = max(0, line - 1 - _CONTEXT_LINES), 0
    while same_end < min(len(old), len(new)) - line and old[-1 - same_end] == new[-1 - same_end]:
        same_end += 1
    end = -(same_end - _CONTEXT_LINES) if same_end > _CONTEXT_LINES else None
    hunks = list(difflib.unified_diff(old[start:end], new[start:end], lineterm="", n=_CONTEXT_LINES))[2:]

    def renumber(match: re.Match[str]) -> str:
        return f"{match[1]}{int(match[2]) + start}"

    numbered = (re.sub(r"([-+])(\d+)", renumber, row) if row.startswith("@@") else row for row in hunks)
    return clip("\n".join(numbered), _LONGEST_DIFF)

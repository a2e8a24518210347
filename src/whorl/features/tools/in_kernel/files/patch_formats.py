"""Reading unified diffs and the `*** Begin Patch` format. Counts of lines are ignored, as models miscount."""

import codecs
import itertools
import os
import re
import textwrap
from dataclasses import dataclass, field

from whorl.core.text import unix_lines
from whorl.features.tools.in_kernel.files.contents import EditError

_FILE_HEADER = re.compile(r"\*\*\* (Add|Delete|Update) File: *(.+?)\s*$")
_NUMBERED_HUNK = re.compile(r"@@+ *-(\d+)(?:,(\d+))?")
_NO_FILE = "/dev/null"
_FORMS = (
    "A patch is a unified diff (--- a/PATH, +++ b/PATH, @@), or has sections that start with "
    "'*** Update File: PATH', '*** Add File: PATH' or '*** Delete File: PATH'."
)


@dataclass
class Hunk:
    rows: list[str] = field(default_factory=list)
    """Each starts with a space, `-` or `+`, and ends with a line end unless the file does not."""
    line: int | None = None
    """The index of the line at which the patch says that it starts."""
    anchors: list[str] = field(default_factory=list)
    """Lines above it, such as that of its function."""
    is_at_end: bool = False

    def side(self, sign: str) -> list[str]:
        """Return the old lines for `-`, and the new ones for `+`."""
        return [row[1:] for row in self.rows if row[0] in (" ", sign)]


@dataclass
class FilePatch:
    old_name: str | None
    """None for a file that is added."""
    new_name: str | None
    """None for a file that is deleted."""
    hunks: list[Hunk] = field(default_factory=list)
    is_executable: bool | None = None
    """None if the patch does not say."""


def parse(text: str, default_name: str | None = None) -> list[FilePatch]:
    """Read a patch. Hunks that come before any file's header are for `default_name`."""
    text = unix_lines(text).lstrip("\n").rstrip(" ")
    if re.match(r" +(\*\*\*|---|diff) ", text):  # it is indented with the code around it
        text = textwrap.dedent(text)
    lines = text.split("\n")
    is_enveloped = any(_FILE_HEADER.fullmatch(line) for line in lines)
    patches = _enveloped(lines) if is_enveloped else _unified(lines, default_name)
    if not patches:
        raise EditError(f"This patch names no file. {_FORMS}")
    return patches


def _enveloped(lines: list[str]) -> list[FilePatch]:
    patches = []
    starts = [index for index, line in enumerate(lines) if _FILE_HEADER.fullmatch(line)]
    for start, stop in zip(starts, [*starts[1:], len(lines)], strict=True):
        action, name = _FILE_HEADER.findall(lines[start])[0]
        body = lines[start + 1 : stop]
        body = list(itertools.takewhile(lambda line: line.rstrip() != "*** End Patch", body))
        patch = FilePatch(None if action == "Add" else name, None if action == "Delete" else name)
        if body and body[0].startswith("*** Move to:"):
            patch.new_name = body.pop(0).partition(":")[2].strip()
        patch.hunks = _hunks(body)
        patches.append(patch)
    return patches


def _unified(lines: list[str], default_name: str | None) -> list[FilePatch]:
    starts: list[int] = []
    is_in_git_header = False
    for index, line in enumerate(lines):
        if line.startswith("diff --git ") or (
            _names_files(lines[index : index + 3]) and not is_in_git_header
        ):
            starts.append(index)
        is_in_git_header = line.startswith("diff --git ") or (is_in_git_header and not line.startswith("@@"))
    if not starts:
        return [FilePatch(default_name, default_name, _hunks(lines))] if default_name else []
    return [
        _file_diff(lines[start:stop]) for start, stop in zip(starts, [*starts[1:], len(lines)], strict=True)
    ]


def _names_files(lines: list[str]) -> bool:
    """Tell a file's header from a removed `-- comment` that is followed by an added line."""
    return [line[:4] for line in lines[:2]] == ["--- ", "+++ "] and "".join(lines[2:]).startswith("@@")


def _file_diff(lines: list[str]) -> FilePatch:
    first_hunk = next((index for index, line in enumerate(lines) if line.startswith("@@")), len(lines))
    header = "\n".join(lines[:first_hunk])
    if re.search(r"(?m)^(Binary files|GIT binary patch|copy from|.* mode 1[26]0000)", header):
        raise EditError(f"Use `git apply` for a binary file, a copy, a link or a submodule: {lines[0]}")
    names = re.search(r"(?m)^--- ([^\t\n]+).*\n\+\+\+ ([^\t\n]+)", header)
    names = names or re.match(r'diff --git ("?a/.+?) ("?b/.+)', header)
    if not names:
        raise EditError(f"Cannot tell which file this is about: {lines[0]}")
    old, new = _unquoted(names[1]), _unquoted(names[2])
    if all(name.startswith((prefix, _NO_FILE)) for name, prefix in ((old, "a/"), (new, "b/"))):
        old, new = old.removeprefix("a/"), new.removeprefix("b/")
    is_added = old == _NO_FILE or "\nnew file mode" in header
    is_deleted = new == _NO_FILE or "\ndeleted file mode" in header
    if not (is_added or is_deleted or "\nrename from" in header):
        old = new = new if os.path.exists(new) else old  # as from `diff -u app.py.orig app.py`
    mode = re.search(r"(?m)^new (?:file )?mode 100(\d{3})", header)
    patch = FilePatch(None if is_added else old, None if is_deleted else new, _hunks(lines[first_hunk:]))
    patch.is_executable = mode[1] == "755" if mode else None
    return patch


def _unquoted(name: str) -> str:
    """Undo git's quoting of a name with unusual characters."""
    name = name.strip()
    if not name.startswith('"'):
        return name
    return os.fsdecode(codecs.decode(name[1:-1].encode(), "unicode_escape").encode("latin-1"))


def _hunks(lines: list[str]) -> list[Hunk]:
    hunks = [Hunk()]
    for line in _without_trailer(lines):
        hunk = hunks[-1]
        if line.startswith("@@"):
            if hunk.rows:
                hunks.append(hunk := Hunk())
            if numbers := _NUMBERED_HUNK.match(line):
                hunk.line = int(numbers[1]) if numbers[2] == "0" else max(0, int(numbers[1]) - 1)
            elif anchor := line[2:].removesuffix("@@").strip().removeprefix("..."):
                hunk.anchors.append(anchor)
        elif line.rstrip() == "*** End of File":
            hunk.is_at_end = True
        elif line.startswith("\\ No newline") and hunk.rows:
            hunk.rows[-1] = hunk.rows[-1].removesuffix("\n")
            hunk.is_at_end = True
        else:  # models leave out the space before a line of context, most of all an empty one
            hunk.rows.append(f"{line}\n" if line.startswith((" ", "-", "+")) else f" {line}\n")
    return [hunk for hunk in hunks if hunk.rows]


def _without_trailer(lines: list[str]) -> list[str]:
    """Drop what follows the last hunk: empty lines, a closing fence, or the command of the next diff."""
    kept = list(lines)
    while kept and re.fullmatch(r"|```|EOF|\*\*\* End Patch|diff -.*|Index: .*|={20,}", kept[-1]):
        kept.pop()
    return kept

"""`write()` and `edit()`."""

import codecs
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from whorl.core.images import is_image
from whorl.core.text import listed, unix_lines
from whorl.features.tools.in_kernel.files import contents, matching
from whorl.features.tools.in_kernel.files.arguments import PathName, also_named
from whorl.features.tools.in_kernel.files.contents import Content, EditError
from whorl.features.tools.in_kernel.files.notebooks import Notebook
from whorl.features.tools.in_kernel.files.saving import Change, save
from whorl.kernel.inside.functions.calling import wrong

_OTHER_NAMES = {"old_string": "old_str", "old": "old_str", "old_text": "old_str"}
_OTHER_NAMES |= {"new_string": "new_str", "new": "new_str", "new_text": "new_str"}
_SHOWN_PLACES = 10


class _Replacement(NamedTuple):
    old_str: str
    new_str: str
    replace_all: bool = False


@also_named(file_path="path", content="text", contents="text", file_text="text")
def write(path: PathName, text: str | bytes, *, append: bool = False, encoding: str | None = None) -> str:
    """Create or overwrite a file, and make its folders.

    A cell that starts with `%%writefile PATH` does the same, and its text needs no quotes or escapes.
    An existing file keeps its line ends, encoding and permissions. Give bytes or `encoding` to change them.

    Example:
        write("docs/notes.md", "# Notes\\n")
    """
    if not (isinstance(path, str | os.PathLike) and isinstance(text, str | bytes)):
        raise wrong(write, "path must be a path, and text a string or bytes")
    if os.fspath(path).endswith("/"):
        raise wrong(write, "path must name a file, whose folders are made for it")
    before = contents.load(path, may_be_missing=True)
    if isinstance(text, bytes):
        return save([Change(before, before.data + text if append else text)])
    if before.is_pdf or is_image(before.data):
        raise EditError(f"{before.name} is not a text file. To overwrite it, give bytes.")
    base = before if before.is_text or append else Content(before.name, None)
    text = matching.real_rewrite(base.text, base.text + text if append else text)
    codec = base.encoding.codec or ""
    if encoding and codecs.lookup(encoding).name not in (codec, codec.removesuffix("-sig")):
        return save([Change(before, text.encode(encoding))])
    return save([Change(before, base.encoded(text))])


@also_named(file_path="path", **_OTHER_NAMES)
def edit(
    path: PathName,
    old_str: str | None = None,
    new_str: str | None = None,
    replace_all: bool = False,
    *,
    edits: Iterable[Any] | None = None,
    encoding: str | None = None,
) -> str:
    """Replace exact text in a file or in a notebook's cells, and show the changed lines.

    Each old text must match exactly, and only once unless `replace_all`. An error shows what is close.
    Write line ends as \\n: the file keeps its own line ends, encoding and permissions.
    A masked secret that is in both strings keeps its real value.

    Example:
        edit("app.py", "port = 80", "port = 81")
        edit("app.py", edits=[("host =", "HOST ="), ("port =", "PORT =")])  # in order, and all or none
    """
    if isinstance(old_str, list) and new_str is None:
        edits, old_str = old_str, None
    if not isinstance(path, str | os.PathLike) or (edits is not None and (old_str or new_str)):
        raise wrong(edit, "give a path, and either old_str and new_str or edits")
    items = edits.items() if isinstance(edits, Mapping) else edits
    replacements = [_replacement(item, replace_all) for item in items or [(old_str, new_str)]]
    before = contents.load(path, encoding)
    notebook = Notebook.of(before)
    if (
        notebook
        and replacements[0].old_str not in notebook.sources
        and replacements[0].old_str in before.text
    ):
        notebook = None  # the edit is to its JSON
    text = notebook.sources if notebook else before.text
    for number, replacement in enumerate(replacements, 1):
        try:
            text = _replaced(text, replacement, before.name)
        except EditError as error:
            which = f"Edit {number} of {len(replacements)} failed, so none was made: " * (
                len(replacements) > 1
            )
            raise EditError("\n".join([f"{which}{error}", *before.staleness()])) from None
    data = before.encoded(notebook.with_sources(text) if notebook else text)
    return save([Change(before, data)], replacements)


def _replacement(item: Any, replace_all: bool) -> _Replacement:
    """Read one edit, which is a pair or a dict."""
    try:
        if isinstance(item, Mapping):
            fields = {_OTHER_NAMES.get(name, str(name)): value for name, value in item.items()}
            given = _Replacement(**fields)
        else:
            given = _Replacement(*item if isinstance(item, tuple | list) else ())
    except TypeError:
        raise wrong(edit, "each of edits must be a pair (old, new)") from None
    if not (isinstance(given.old_str, str) and isinstance(given.new_str, str)):
        raise wrong(edit, "old_str and new_str must be strings")
    if not (isinstance(replace_all, bool) and isinstance(given.replace_all, bool)):
        raise wrong(edit, "replace_all must be True or False, and not a count")
    old = unix_lines(given.old_str).removeprefix("\ufeff")
    if not old:
        raise EditError("old_str is empty. To create or overwrite a file, use write(path, text).")
    return _Replacement(old, unix_lines(given.new_str), given.replace_all or replace_all)


def _replaced(text: str, replacement: _Replacement, name: str) -> str:
    old, new = matching.real_replacement(text, replacement.old_str, replacement.new_str)
    if old not in text:
        raise EditError(f"old_str is not in {name}.{matching.near_misses(text, old)}")
    if not replacement.replace_all and text.find(old) != text.rfind(old):
        starts = [match.start() for match in re.finditer(f"(?={re.escape(old)})", text)]
        lines = [str(text.count("\n", 0, start) + 1) for start in starts[:_SHOWN_PLACES]]
        raise EditError(
            f"old_str matches {name} at lines {listed(lines, len(starts))}. "
            "Add nearby lines to make it unique, or give replace_all=True."
        )
    return text.replace(old, new)

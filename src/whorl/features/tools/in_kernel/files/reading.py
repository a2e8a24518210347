"""`read()`: a file's text, which the model sees as a numbered page."""

import io
import logging
import os

from whorl.core.errors import UsageError
from whorl.core.images import image_block, is_image
from whorl.core.paths import as_on_disk
from whorl.core.text import count
from whorl.features.tools.in_kernel.files import contents
from whorl.features.tools.in_kernel.files.answers import Answer, announce, answer, fitting, shortened
from whorl.features.tools.in_kernel.files.arguments import PathName, also_named
from whorl.features.tools.in_kernel.files.contents import Content, lines_of
from whorl.features.tools.in_kernel.files.notebooks import Notebook
from whorl.kernel import frames
from whorl.kernel.inside import reached, tool_use
from whorl.kernel.inside.functions.calling import wrong
from whorl.kernel.inside.link import link

_LONGEST_LINE = 2000
_END = "\n"


@also_named(file_path="path", offset="start", start_line="start", limit="lines", end_line="end")
def read(
    path: PathName,
    start: int = 1,
    lines: int | None = None,
    *,
    end: int | None = None,
    encoding: str | None = None,
) -> str:
    """Show a numbered page of a file, notebook, PDF or folder, or show an image.

    The value is the plain text of all the lines asked for, with no numbers, however long it is.
    Give `encoding` if a file that is not UTF-8 looks garbled. Later edits then use it too.

    Example:
        read("app.py", start=120, lines=40)    # or end=159; start=-20 is the last 20 lines
        config = json.loads(read("app.json"))
    """
    if not (
        isinstance(path, str | os.PathLike) and all(isinstance(n, int | None) for n in (start, lines, end))
    ):
        raise wrong(read, "path must be one path, and start, lines and end whole numbers")
    use = tool_use.on_file("Read", as_on_disk(os.fspath(path)), {"offset": start, "limit": lines})
    result = _read(path, start, lines, end, encoding)
    use.finish({"type": "text", "file": {"filePath": use.input.get("file_path"), "content": result}})
    return result


def _read(path: PathName, start: int, lines: int | None, end: int | None, encoding: str | None) -> str:
    if os.path.isdir(folder := os.path.expanduser(path)):
        names = sorted(f"{entry.name}{'/' * entry.is_dir()}\n" for entry in os.scandir(folder))
        return _page(os.fspath(path), "".join(names), start, lines, end)
    content = contents.load(path, encoding)
    content.mark_seen()
    reached.note_path(content.path)
    if is_image(content.data):
        link.send(frames.Picture(image_block(content.data, content.name)))
        return announce(f"Attached {content.name}.", f"Attached {content.name}.")
    if content.is_pdf:
        return _page(content.name, _pdf_text(content), start, lines, end)
    if not content.is_text:
        size = count(len(content.data), "byte")
        raise UsageError(f"{content.name} is {size} of binary data. Use Path(path).read_bytes().")
    if notebook := Notebook.of(content):
        page = _page(content.name, notebook.shown(), start, lines, end)
        return answer(content.text, page.present)
    remark = content.encoding.remark()
    return _page(
        content.name, content.text, start, lines, end, remark and f"[{remark} If so, give encoding=.]"
    )


def _page(name: str, text: str, start: int, lines: int | None, end: int | None, remark: str = "") -> Answer:
    """Return some lines of a text, which are shown numbered, as far as they fit."""
    every = lines_of(text)
    first = max(1, len(every) + start + 1 if start and start < 0 else start or 1)
    last = end if lines is None or lines < 0 else first + lines - 1
    chosen = every[first - 1 : None if last == -1 else last]
    total = len(every)
    value = "".join(chosen)

    def present() -> str:
        numbered = enumerate(lines_of(value), first)
        rows = fitting(
            f"{number}\t{shortened(line.removesuffix(_END), _LONGEST_LINE)}" for number, line in numbered
        )
        following = first + len(rows)
        if not rows:
            footer = (
                f"[No such lines: {name} has {count(total, 'line')}.]" if total else f"[{name} is empty.]"
            )
        elif following <= total:
            footer = f"[Lines {first}-{following - 1} of {total}. Next: read({name!r}, start={following})]"
        else:
            footer = f"[End of {name}]"
        return "\n".join(filter(None, [*rows, footer, remark]))

    return answer(value, present)


def _pdf_text(content: Content) -> str:
    import pypdf

    logging.getLogger("pypdf").setLevel(logging.ERROR)  # it warns of each flaw that it works around
    try:
        pages = [page.extract_text() for page in pypdf.PdfReader(io.BytesIO(content.data)).pages]
    except (pypdf.errors.PyPdfError, pypdf.errors.DependencyError) as error:
        raise UsageError(f"Cannot read the PDF {content.name}: {error}.") from None
    return "".join(
        f"--- page {number} ---\n{text.strip() or '[This page has no text. It may be a scan.]'}\n"
        for number, text in enumerate(pages, 1)
    )

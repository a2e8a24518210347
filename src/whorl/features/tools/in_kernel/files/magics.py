"""`%%writefile` and `%%patch`, whose bodies are taken verbatim."""

import itertools
import re
import shlex

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

from whorl.features.tools.in_kernel.files import patch_formats, patching
from whorl.features.tools.in_kernel.files.answers import ShowStatements
from whorl.features.tools.in_kernel.files.editing import write
from whorl.kernel.inside.cells import hooks
from whorl.kernel.inside.state import state

_APPEND = ("-a", "--append")


def writefile(line: str, cell: str = "") -> None:
    """`%%writefile [-a] PATH` writes the rest of the cell to a file, or with -a appends it."""
    words = _words(line)
    names = [word for word in words if word not in _APPEND]
    if len(names) != 1:
        raise UsageError("Write it as %%writefile [-a] PATH, with quotes around a path that has spaces.")
    write(names[0], cell, append=len(names) < len(words))
    if re.search(r"(?m)^%%(writefile|patch)\b", cell):
        state.notes.append(f"The later %% line is now text in {names[0]}. A cell takes only one such magic.")


def patch(line: str, cell: str) -> None:
    """`%%patch [PATH]` applies the rest of the cell as `apply_patch` does. PATH is for bare hunks."""
    names = [word for word in _words(line) if not word.startswith("-")]
    patching.apply(patch_formats.parse(cell, names[0] if names else None))


def _words(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError as error:
        raise UsageError(f"Cannot read {line!r}: {error}.") from None


def _tolerate_slips(lines: list[str]) -> list[str]:
    """Allow comments above these magics and a `%%writefile` with no body, which IPython would refuse."""
    rest = list(itertools.dropwhile(lambda line: line.startswith("#") or not line.strip(), lines))
    if not (rest and rest[0].startswith(("%%writefile ", "%%patch"))):
        return lines
    return [rest[0][1:]] if len(rest) == 1 else rest


def _install(shell: InteractiveShell) -> None:
    for name, magic in (
        ("writefile", writefile),
        ("file", writefile),
        ("patch", patch),
        ("apply_patch", patch),
    ):
        shell.register_magic_function(magic, "cell", name)
    shell.register_magic_function(writefile, "line", "writefile")
    shell.input_transformers_cleanup.append(_tolerate_slips)
    shell.ast_transformers.append(ShowStatements())


hooks.on_start.append(_install)

"""IPython's shell, fitted to a model: no colours, prompts, pagers or history files."""

import ast
import contextlib
import re
import shlex
import site
import sys
from pathlib import Path
from typing import Any, ClassVar

from IPython.core.compilerop import CachingCompiler
from IPython.core.error import UsageError
from IPython.core.inputtransformer2 import classic_prompt, leading_empty_lines, leading_indent
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.text import SList
from traitlets.config import Config

from whorl.kernel import overlay
from whorl.kernel.api.shell import run_attached
from whorl.kernel.inside import display, tracebacks
from whorl.kernel.inside.expansion import expand

_NEEDS_A_LOOP = ("create_task", "get_running_loop")


class _Compiler(CachingCompiler):
    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        return f"<cell {number}>"


class Shell(InteractiveShell):
    db: ClassVar[dict[str, Any]] = {}
    """Where `%cd` and `%bookmark` keep their notes; IPython's own is a folder in the user's home."""

    @classmethod
    def build(cls) -> "Shell":
        config = Config({"HistoryManager": {"enabled": False, "hist_file": ":memory:"}})
        shell: Any = cls.instance(
            config=config,
            colors="nocolor",
            cache_size=0,
            compiler_class=_Compiler,
            displayhook_class=display.LastValue,
            display_pub_class=display.Publisher,
        )
        shell.display_formatter.active_types = list(display.FORMATS)
        shell.input_transformer_manager.cleanup_transforms = [leading_empty_lines, _unpasted]
        shell.set_hook("show_in_pager", _print_page)
        for name in ("bash", "sh"):
            shell.register_magic_function(shell.bash_cell, "cell", name)
        shell.register_magic_function(shell.script_cell, "cell", "script")
        for name in ("python", "python3", "perl", "ruby"):
            shell.register_magic_function(_script_cell(shell, name), "cell", name)
        shell.register_magic_function(shell.pip, "line", "pip")
        shell.register_magic_function(shell.uv, "line", "uv")
        return shell  # type: ignore[no-any-return]

    def init_ipython_dir(self, ipython_dir: Any) -> None:
        pass

    def init_profile_dir(self, profile_dir: Any) -> None:
        pass

    def _tee(self, channel: str) -> Any:
        return contextlib.nullcontext()  # IPython would keep a copy of all that is ever printed

    def enable_gui(self, gui: Any = None) -> None:
        pass

    def ask_exit(self) -> None:
        print("The kernel stays alive. To finish, reply without running a cell.")

    def showtraceback(self, exc_tuple: Any = None, *args: Any, **kwargs: Any) -> None:
        error = exc_tuple[1] if exc_tuple else sys.exception()
        if error is not None:
            print(tracebacks.describe(error), file=sys.__stderr__)

    def showsyntaxerror(self, *args: Any, **kwargs: Any) -> None:
        self.showtraceback()

    def showindentationerror(self) -> None:
        self.showtraceback()

    def should_run_async(self, raw_cell: str, **options: Any) -> bool:
        """Outside the event loop unless the cell needs one, because `asyncio.run()` fails inside it."""
        code = options["transformed_cell"]
        if ("await" in code or "async" in code) and super().should_run_async(raw_cell, **options):
            return True
        return any(name in code for name in _NEEDS_A_LOOP) and _starts_a_task(code)

    def var_expand(self, cmd: str, depth: int = 0, formatter: Any = None) -> str:
        return expand(cmd, {**self.user_ns, **sys._getframe(depth + 1).f_locals})

    def system(self, cmd: str) -> None:
        """`!cmd`."""
        self._run_command(self.var_expand(cmd, depth=1))

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> Any:
        """`lines = !cmd`."""
        output = self._run_command(self.var_expand(cmd, depth=depth + 1), echo=False)
        return SList(output.splitlines()) if split else output

    def bash_cell(self, line: str, cell: str) -> None:
        """Run the cell with bash. Words after `%%bash` are options such as -e, and then $1, $2 and so on."""
        if line.lstrip().startswith("--"):
            raise UsageError("%%bash takes no options here. Use bash(...) for a result or a background job.")
        words = re.sub(r"^\s*-s\b", "--", self.var_expand(line, depth=2))
        self._run_command(f"set {words}; {cell}" if words.strip() else cell)

    def script_cell(self, line: str, cell: str) -> None:
        """Give the cell to a program as its standard input."""
        self._run_command(f"{line} <<'WHORL_END_OF_CELL'\n{cell}\nWHORL_END_OF_CELL")

    def pip(self, line: str) -> None:
        """Run pip on this project's overlay. Whorl's own packages are never changed."""
        # Quoted word by word, or `%pip install numpy>=2` would be a redirection.
        line, *pipe = re.split(r"((?: 2>&1)? \| )", self.var_expand(line, depth=2), maxsplit=1)
        self._run_command(overlay.pip_command(*shlex.split(line, comments=True)) + "".join(pipe))
        site.addsitedir(str(overlay.site_packages(Path(sys.executable).parents[1])))  # for `install -e`
        for finder in sys.meta_path:
            getattr(finder, "invalidate_caches", lambda: None)()

    def uv(self, line: str) -> None:
        """`%uv pip ...` is `%pip ...`."""
        if line.split()[:1] != ["pip"]:
            raise UsageError("Use %pip for the kernel's packages, and !uv for the project's.")
        self.pip(line.strip().removeprefix("pip"))

    def _run_command(self, command: str, echo: bool = True) -> str:
        captured = echo and sys.stdout is not sys.__stdout__  # as by %%capture
        result = run_attached(command, echo and not captured)
        if captured:
            print(result.output, end="")
        self.user_ns["_exit_code"] = result.exit_code
        if result.exit_code:
            print(f"[exit code {result.exit_code}]")
        return result.output


def _unpasted(lines: list[str]) -> list[str]:
    """Only a cell that starts with an indent or a prompt is tidied: tidying reaches into strings."""
    if lines and lines[0].startswith((" ", "\t")):
        lines = leading_indent(lines)
    return classic_prompt(lines) if lines and lines[0].startswith(">>> ") else lines


def _script_cell(shell: Shell, program: str) -> Any:
    return lambda line, cell: shell.script_cell(f"{program} {line}", cell)


def _print_page(shell: Shell, data: Any, **options: Any) -> None:
    print(data["text/plain"] if isinstance(data, dict) else data)


def _starts_a_task(code: str) -> bool:
    """Whether the cell's own statements, as opposed to functions that it defines, ask for a running loop."""
    try:
        nodes: list[ast.AST] = [ast.parse(code)]
    except (SyntaxError, ValueError):
        return False
    while nodes:
        node = nodes.pop()
        called = node.func if isinstance(node, ast.Call) else None
        name = ast.unparse(called) if isinstance(called, ast.Attribute | ast.Name) else ""
        if name.removeprefix("asyncio.") in _NEEDS_A_LOOP:
            return True
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            nodes.extend(ast.iter_child_nodes(node))
    return False

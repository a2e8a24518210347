"""IPython's shell, fitted to a model: no colours, prompts, pagers or history files."""

import ast
import contextlib
import re
import site
import sys
from pathlib import Path
from types import FrameType
from typing import Any, ClassVar

from IPython.core.alias import Alias
from IPython.core.compilerop import CachingCompiler
from IPython.core.error import UsageError
from IPython.core.inputtransformer2 import classic_prompt, leading_empty_lines, leading_indent
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import no_var_expand
from IPython.core.magics.osm import OSMagics
from IPython.utils.text import SList
from traitlets.config import Config

from whorl.kernel import overlay
from whorl.kernel.inside import tool_use
from whorl.kernel.inside.cells import display, tracebacks
from whorl.kernel.inside.presented import Presented
from whorl.kernel.inside.shell_commands import expansion, shell_lines
from whorl.kernel.inside.shell_commands.jobs import run_attached
from whorl.kernel.inside.shell_commands.script_failures import ScriptFailures
from whorl.kernel.inside.variables import IMPORTED

_NEEDS_A_LOOP = ("create_task", "get_running_loop")
_CELL_CODE = ("<cell ", "<timed ", "<magic-timeit>")
"""How the file names of a cell's code start, as it is run directly, by %time and by %timeit."""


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
        shell.input_transformer_manager.cleanup_transforms = [leading_empty_lines, _without_paste_marks]
        shell.input_transformer_manager.line_transforms.append(shell_lines.transform)
        for magic in (Alias, OSMagics.sx, OSMagics.sc):  # their lines are expanded when they reach the shell
            no_var_expand(magic)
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

    def init_user_ns(self) -> None:
        super().init_user_ns()
        # Not in `builtins`, where they would hide a missing import in the project's own modules.
        self.push(dict(IMPORTED), interactive=False)

    def present(self, value: Any) -> Any:
        """Print a `Presented` value, or a collection of them. Return any other value."""
        parts = value if type(value) in (list, tuple) and value else [value]
        if not all(issubclass(type(part), Presented) for part in parts):
            return value
        print(*parts, sep="\n")
        return None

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
        """Use the event loop only if the cell needs one, because `asyncio.run()` fails inside it."""
        code = options["transformed_cell"]
        if ("await" in code or "async" in code) and super().should_run_async(raw_cell, **options):
            return True
        return any(name in code for name in _NEEDS_A_LOOP) and _starts_a_task(code)

    def var_expand(self, cmd: str, depth: int = 0, formatter: Any = None) -> str:
        return expansion.for_magic(cmd, self._variables())

    def system(self, cmd: str) -> None:
        """Run `!cmd`."""
        self._run_line(cmd, echo=True)

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> Any:
        """Run `lines = !cmd`."""
        output = self._run_line(cmd, echo=False)
        return SList(output.splitlines()) if split else output

    @no_var_expand
    def bash_cell(self, line: str, cell: str) -> None:
        """Run the cell with bash. Words after `%%bash` are options such as -e, and then $1, $2 and so on."""
        if line.lstrip().startswith("--"):
            raise UsageError("%%bash takes no options here. Use bash(...) for a result or a background job.")
        words = re.sub(r"^\s*-s\b", "--", line)
        setup = expansion.for_shell(f"set {words}; ", self._variables()) if words.strip() else ""
        self._run_script(setup + cell, label=cell)

    @no_var_expand
    def script_cell(self, line: str, cell: str) -> None:
        """Give the cell to a program as its standard input."""
        program = expansion.for_shell(line, self._variables())
        script = f"{program} <<'WHORL_END_OF_CELL'\n{cell}\nWHORL_END_OF_CELL"
        script, use = tool_use.shell_command(script, expansion.readable)
        self._run_command(script, line, use)

    @no_var_expand
    def pip(self, line: str) -> None:
        """Run pip on this project's overlay. Whorl's own packages are never changed."""
        # Quoted word by word, or `%pip install numpy>=2` would be a redirection.
        arguments, *pipe = re.split(r"((?: 2>&1)? \| )", line, maxsplit=1)
        variables = self._variables()
        command = overlay.pip_command(*expansion.as_words(arguments, variables)) + "".join(pipe)
        command, use = tool_use.shell_command(expansion.for_shell(command, variables), expansion.readable)
        self._run_command(command, f"pip {line}", use)
        site.addsitedir(str(overlay.site_packages(Path(sys.executable).parents[1])))  # for `install -e`
        for finder in sys.meta_path:
            getattr(finder, "invalidate_caches", lambda: None)()

    @no_var_expand
    def uv(self, line: str) -> None:
        """`%uv pip ...` is `%pip ...`."""
        if line.split()[:1] != ["pip"]:
            raise UsageError("Use %pip for the kernel's packages, and !uv for the project's.")
        self.pip(line.strip().removeprefix("pip"))

    def _variables(self) -> dict[str, Any]:
        """Return the variables that the nearest code of a cell can see."""
        frame: FrameType | None = sys._getframe()
        while frame and not frame.f_code.co_filename.startswith(_CELL_CODE):
            frame = frame.f_back
        return {**self.user_ns, **(frame.f_locals if frame else {})}

    def _run_line(self, line: str, echo: bool) -> str:
        variables = self._variables()
        output = self._run_script(expansion.for_shell(line, variables), line, echo)
        if self.user_ns["_exit_code"]:
            expansion.explain_failure(line, variables)
        return output

    def _run_script(self, script: str, label: str, echo: bool = True) -> str:
        """Run shell text, and tell the model of the commands in it that fail before its last."""
        script, use = tool_use.shell_command(script, expansion.readable)
        failures = ScriptFailures()
        watched, env = failures.watched(script)
        exit_code = None
        try:
            output = self._run_command(watched, label, use, echo, env)
            exit_code = self.user_ns["_exit_code"]
            return output
        finally:
            failures.report(exit_code)

    def _run_command(
        self,
        command: str,
        label: str,
        use: tool_use.ToolUse,
        echo: bool = True,
        env: dict[str, str] | None = None,
    ) -> str:
        is_shown = echo and sys.stdout is sys.__stdout__  # it is not under %%capture
        result = run_attached(command, is_shown, env=env, label=label, use=use)
        # The model sees nothing of a command that is not shown, so a failure of one must stay unread.
        fields = vars(result)
        self.user_ns["_exit_code"] = fields["exit_code"]
        if is_shown and result.exit_code:
            print(f"[exit code {result.exit_code}]")
        elif echo and not is_shown:
            print(fields["output"], end="")
        return str(fields["output"])


def _without_paste_marks(lines: list[str]) -> list[str]:
    """Remove a pasted cell's indent or prompts, only if it starts with one: this alters strings too."""
    if lines and lines[0].startswith((" ", "\t")):
        lines = leading_indent(lines)
    return classic_prompt(lines) if lines and lines[0].startswith(">>> ") else lines


def _script_cell(shell: Shell, program: str) -> Any:
    return no_var_expand(lambda line, cell: shell.script_cell(f"{program} {line}", cell))


def _print_page(shell: Shell, data: Any, **options: Any) -> None:
    print(data["text/plain"] if isinstance(data, dict) else data)


def _starts_a_task(code: str) -> bool:
    """Return whether the cell's own statements, outside its functions, ask for a running loop."""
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

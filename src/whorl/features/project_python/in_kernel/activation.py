"""Having each cell's commands use the project's Python environment, as if the user had activated it.

It is active only while a cell runs. So no snapshot saves it, and gates keep the user's own PATH.
"""

import contextlib
import os
import shlex
import shutil
from collections.abc import Iterator

from IPython.core.interactiveshell import ExecutionResult, InteractiveShell

from whorl.core import processes
from whorl.features.project_python.in_kernel import finding
from whorl.kernel.inside.cells import hooks
from whorl.kernel.inside.shell_commands import shell_process
from whorl.kernel.inside.state import state

_HAS_MODULE = "import importlib.util, sys; sys.exit(importlib.util.find_spec(sys.argv[1]) is None)"
_SECONDS_TO_ASK = 10


class Activation:
    """Puts the project's environment on PATH, behind whatever cells have put there."""

    def __init__(self) -> None:
        self._users_path: str | None = None
        self._may_choose = False
        """Whether a cell is running, and nobody else has chosen an environment."""
        self._announced: str | None = None
        self._active: str | None = None
        self._variable = ""
        """The variable that names the active environment."""
        self._former_value: str | None = None

    @contextlib.contextmanager
    def around_cell(self, code: str) -> Iterator[None]:
        self._deactivate()  # a sub-agent's kernel may have been forked in the middle of a cell
        self._activate()
        events = InteractiveShell.instance().events
        events.register("post_run_cell", _explain_missing_module)
        try:
            yield
        finally:
            events.unregister("post_run_cell", _explain_missing_module)
            self._deactivate()

    def variables_in(self, folder: str) -> dict[str, str]:
        """Return the variables that give a command its folder's environment, if that is another one."""
        path = os.environ.get("PATH", "")
        if not (self._may_choose and self._users_path and self._users_path in path):
            return {}
        try:
            environment = finding.nearest(os.path.realpath(folder))
        except OSError:
            return {}
        if environment is None or environment == self._active:
            return {}
        path = path.replace(f"{self._active}/bin:", "", 1)
        path = path.replace(self._users_path, f"{environment}/bin:{self._users_path}", 1)
        former = {self._variable: ""} if self._active else {}
        return former | {_variable_of(environment): environment, "PATH": path}

    def _activate(self) -> None:
        path = os.environ.get("PATH", "")
        self._users_path = self._users_path or path
        if finding.activated() or self._users_path not in path:
            return
        self._may_choose = True
        try:
            environment = finding.nearest(os.getcwd())
        except OSError:  # such as a working directory that is gone
            return
        if environment:
            self._active = environment
            self._variable = _variable_of(environment)
            self._former_value = os.environ.get(self._variable)
            os.environ[self._variable] = environment
            os.environ["PATH"] = path.replace(self._users_path, f"{environment}/bin:{self._users_path}", 1)
            if environment != self._announced:
                state.notes.append(_announcement(environment))
        self._announced = environment

    def _deactivate(self) -> None:
        """Take back what `_activate` did, and leave what the cell has changed since."""
        self._may_choose = False
        environment, self._active = self._active, None
        if not environment:
            return
        if path := os.environ.get("PATH"):
            os.environ["PATH"] = path.replace(f"{environment}/bin:", "", 1)
        if os.environ.get(self._variable) == environment:
            del os.environ[self._variable]
            if self._former_value is not None:
                os.environ[self._variable] = self._former_value


def _variable_of(environment: str) -> str:
    return "CONDA_PREFIX" if finding.is_conda(environment) else "VIRTUAL_ENV"


def _announcement(environment: str) -> str:
    name = environment.removeprefix(f"{os.getcwd()}/")
    note = f"Shell commands run in the project's environment, {name}."
    if os.path.exists(f"{environment}/bin/pip"):
        return note
    installer = (
        "`uv add` or `uv pip`" if shutil.which("uv") else f"`%pip --python {shlex.quote(name)} install`"
    )
    return f"{note} It has no pip: use {installer}."


def _explain_missing_module(result: ExecutionResult | None) -> None:
    """Tell the model how to use a package that the kernel lacks, if the project's Python has it."""
    error = result.error_in_exec if result else None
    if not (isinstance(error, ModuleNotFoundError) and error.name and error.name.isidentifier()):
        return
    python = "python" if shutil.which("python") else "python3"
    with contextlib.suppress(OSError):
        answer = processes.run_blocking((python, "-c", _HAS_MODULE, error.name), timeout=_SECONDS_TO_ASK)
        if answer.code == 0:
            state.notes.append(
                f"The project's Python has {error.name}, but the kernel is another Python. To run the cell "
                f"there, make `%%{python}` its first line. It then has none of the kernel's variables."
            )


_activation = Activation()
hooks.around_cell.append(_activation.around_cell)
hooks.around_check.append(_activation.around_cell)
shell_process.variables_for_folder.append(_activation.variables_in)

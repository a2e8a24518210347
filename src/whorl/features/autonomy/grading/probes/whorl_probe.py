"""Reports what pytest, unittest or a plain script does. PYTEST_DONT_REWRITE

This runs in the project's Python, which may be old, so it imports nothing of Whorl's.
"""

from __future__ import annotations

import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType, TracebackType
    from typing import Any, NoReturn

_EVENTS = os.environ.get("WHORL_TEST_EVENTS", "")
_WATCHED = [name for name in os.environ.get("WHORL_WATCHED_FILES", "").split("\n") if name]
_RUNNER_PACKAGES = ("pytest", "_pytest", "pluggy", "unittest")
_DECIDING = ("assert", "fail", "run", "_callTestMethod")
"""How the names begin of the methods by which a unittest case passes or fails."""
_PROCESS = os.getpid()
_LIBRARY = os.path.dirname(os.__file__)
_open, _write, _close = os.open, os.write, os.close  # tests may replace these
_runners: list[str] = []
_assertions: dict[str, object] = {}
"""Those methods as unittest defines them, by name."""


def install() -> None:
    _lead_imports_to_the_copy()
    if _EVENTS:
        sys.meta_path.insert(0, _ImportWatcher())
        _ExitWatcher().install()
        if _WATCHED and hasattr(sys, "addaudithook"):
            sys.addaudithook(_watch_writes)


def _lead_imports_to_the_copy() -> None:
    """Make an editable install import from the clean copy, when the gate runs in one."""
    project, copy = os.environ.get("WHORL_PROJECT"), os.environ.get("WHORL_PROJECT_COPY")
    if not (project and copy):
        return

    def in_copy(path: str) -> str:
        is_own = f"{path}/".startswith(f"{project}/") and not f"{path}/".startswith(f"{copy}/")
        is_installed = "-packages" in path or path.startswith(_LIBRARY)
        return copy + path[len(project) :] if is_own and not is_installed else path

    sys.path[:] = map(in_copy, sys.path)
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):  # setuptools' table of packages
            mapping = getattr(module, "MAPPING", {})
            mapping.update({package: in_copy(path) for package, path in mapping.items()})


def _emit(*fields: str) -> None:
    """Append a line of JSON. Importing `json` would keep a project from having a module of that name."""
    escapes = {code: f"\\u{code:04x}" for code in (*range(32), ord('"'), ord("\\"))}
    line = "[" + ",".join(f'"{field.translate(escapes)}"' for field in fields) + "]\n"
    try:
        descriptor = _open(_EVENTS, os.O_WRONLY | os.O_APPEND)
    except OSError:  # the gate is over
        return
    _write(descriptor, line.encode(errors="replace"))
    _close(descriptor)


def _begin(runner: str) -> None:
    """The programs that tests start are not probed: their tests and exits are not the gate's."""
    _runners.append(runner)
    os.environ.pop("WHORL_TEST_EVENTS", None)
    _emit("began", runner)


def _end() -> None:
    _report_replacements()
    _emit("ended", _runners.pop())


def _origin(traceback: TracebackType | None) -> str:
    """The innermost file of a traceback that is no library's."""
    origin = ""
    while traceback:
        file = traceback.tb_frame.f_code.co_filename
        if not (file.startswith("<") or _is_library(file)):
            origin = os.path.abspath(file)
        traceback = traceback.tb_next
    return origin


def _is_library(file: str) -> bool:
    return file.startswith((_LIBRARY, "<frozen")) or "-packages" in file or file == __file__


def _watch_writes(event: str, arguments: tuple[Any, ...]) -> None:
    """Report whose code is running when a watched file is written."""
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        path = arguments[0]
    elif event in ("os.rename", "os.link"):
        path = arguments[1]
    else:
        return
    if isinstance(path, int) or os.path.realpath(os.fsdecode(path)) not in _WATCHED:
        return
    files = []
    frame = sys._getframe().f_back
    while frame:
        if not _is_library(frame.f_code.co_filename):
            files.append(_file_of(frame))
        frame = frame.f_back
    for file in files or [""]:
        _emit("wrote", file)


def _report_replacements() -> None:
    """Report the functions and classes in an installed runner that come from the project."""
    for name, value in _members_of_runners():
        file = _source_of(value)
        if file and not _is_library(file):
            _emit("replaced", name, os.path.abspath(file))
    for name, original in _assertions.items():
        current = vars(sys.modules["unittest.case"].TestCase).get(name)
        if current is not original and _source_of(current) in ("", _source_of(original)):
            _emit("replaced", f"unittest.TestCase.{name}", "")


def _members_of_runners() -> Iterator[tuple[str, object]]:
    """Yield what the modules of installed runners hold, and what their classes do, by name."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in _RUNNER_PACKAGES and _is_library(getattr(module, "__file__", "") or ""):
            for key, value in list(vars(module).items()):
                yield f"{name}.{key}", value
                if issubclass(type(value), type) and vars(value).get("__module__") == name:
                    yield from ((f"{name}.{key}.{inner}", each) for inner, each in list(vars(value).items()))


def _source_of(value: Any) -> str:
    """The file that defines a function or a class, or else nothing. No code of the value's is run."""
    if type(value) in (classmethod, staticmethod):
        value = value.__func__
    elif type(value) is property:
        value = value.fget
    if type(value) is type(_source_of):
        file = str(value.__code__.co_filename)
        return "" if file.startswith("<") else file
    if type(value) is type:
        return getattr(sys.modules.get(value.__module__), "__file__", "") or ""
    return ""


class _ImportWatcher:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "_pytest.main":
            config: Any = sys.modules.get("_pytest.config")
            # Not PYTEST_PLUGINS, which programs that cannot import this module would inherit.
            if __name__ not in getattr(config, "default_plugins", [__name__]):
                config.default_plugins += (__name__,)
        elif name == "unittest.main":
            _watch_unittest(sys.modules["unittest.result"].TestResult)
            members = vars(sys.modules["unittest.case"].TestCase)
            _assertions.update({key: members[key] for key in members if key.startswith(_DECIDING)})


# Plain scripts


class _ExitWatcher:
    """Reports an exit that cuts the main script short."""

    def __init__(self) -> None:
        self._main: FrameType | None = None
        self._request = ("", -1)
        """The file that last called `sys.exit`, and how far the main script had come then."""
        self._exit_at_once, self._exit_by_raising = os._exit, sys.exit

    def install(self) -> None:
        # They take the names of those that they replace, so that they can be pickled.
        def _exit(status: int) -> NoReturn:
            if status == 0 and os.getpid() == _PROCESS:
                _emit("exit", _file_of(sys._getframe().f_back), _file_of(self._main))
            self._exit_at_once(status)

        def exit(status: Any = None) -> NoReturn:
            if self._main:
                caller = __file__ if status else _file_of(sys._getframe().f_back)
                self._request = (caller, self._main.f_lasti)
            self._exit_by_raising(status)

        for function, module in ((_exit, "os"), (exit, "sys")):
            function.__module__, function.__qualname__ = module, function.__name__
        os._exit, sys.exit = _exit, exit
        sys.setprofile(self._find_main)
        atexit.register(self._report)

    def _find_main(self, frame: FrameType, event: str, argument: object) -> None:
        if frame.f_globals.get("__name__") == "__main__":
            sys.setprofile(None)
            self._main = frame

    def _report(self) -> None:
        main, script = self._main, _file_of(self._main)
        has_failed = hasattr(sys, "last_value")
        is_inline = script.endswith(("<string>", "<stdin>"))
        if not (main and (is_inline or os.path.isfile(script))) or has_failed or os.getpid() != _PROCESS:
            return
        instruction = __import__("opcode").opname[main.f_code.co_code[main.f_lasti]]
        if is_inline:  # its text is gone, and only the names that it uses are known
            source = "".join(f".{name}(" for name in main.f_code.co_names)
            calls = [] if instruction == "IMPORT_NAME" else source.split("(")
        else:
            with open(script, errors="replace") as file:
                source = file.read()
            calls = [line.partition("(")[0] for line in source.split("\n")[main.f_lineno - 1 :][:1]]
        runs_a_program = any(
            call.endswith((".main", ".cli", ".run")) for call in calls
        )  # which exits when done
        caller, position = self._request
        if instruction.startswith("RETURN") or runs_a_program:
            return
        if position == main.f_lasti:
            _emit("exit", caller, script)
        elif instruction == "IMPORT_NAME" or not any(word in source for word in ("xit", "quit", "main(")):
            _emit("exit", "", script)


def _file_of(frame: FrameType | None) -> str:
    return os.path.abspath(frame.f_code.co_filename) if frame else ""


# unittest


def _watch_unittest(result_class: Any) -> None:
    outermost: list[object] = []

    def observe(method: str, outcome: str = "") -> None:
        original = getattr(result_class, method)

        def observed(result: object, *arguments: Any, **options: Any) -> Any:
            if method == "startTestRun" and not _runners:
                outermost[:] = [result]
                _begin("unittest")
            elif outermost and outermost[0] is result:
                if method == "stopTestRun":
                    outermost.clear()
                    _end()
                elif outcome and (method != "addSubTest" or arguments[2]):
                    _report_unittest(arguments[0].id(), outcome)
            return original(result, *arguments, **options)

        setattr(result_class, method, observed)

    for method in ("startTestRun", "stopTestRun"):
        observe(method)
    for method in ("addSuccess", "addUnexpectedSuccess"):
        observe(method, "passed")
    for method in ("addFailure", "addError", "addSubTest"):
        observe(method, "failed")
    for method in ("addSkip", "addExpectedFailure"):
        observe(method, "skipped")


def _report_unittest(name: str, outcome: str) -> None:
    if name.startswith("unittest.loader._FailedTest."):
        _emit("unloaded", name.split(".", 3)[3])
    elif name.endswith(")") and outcome == "failed":  # such as `setUpClass (test_a.Sums)`
        _emit("unloaded", name[name.index("(") + 1 : -1])
    else:
        _emit("test", name, outcome)
    if outcome == "skipped":
        _emit("skipped from", name, _origin(sys.exc_info()[2]))


# pytest


def pytest_addoption(pluginmanager: Any) -> None:
    """The first hook that pytest calls, before it loads any of the project's code."""
    if _EVENTS and not _runners:
        pluginmanager.register(_PytestProbe())


class _PytestProbe:
    def __init__(self) -> None:
        self._asserted: set[str] = set()
        """The tests whose last call ended in a failed assertion, whatever a plugin makes of that."""
        self._failed_in_part: set[str] = set()
        """The tests whose last run had a subtest that failed. pytest may still report them as passed."""

    def pytest_load_initial_conftests(self) -> None:
        _begin("pytest")

    def pytest_collection_finish(self) -> None:
        _report_replacements()

    def pytest_unconfigure(self) -> None:
        if _runners:
            _end()

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        if getattr(excinfo.value, "returncode", None) == 0:
            _emit("exit", _origin(excinfo.tb), "pytest")

    def pytest_collectreport(self, report: Any) -> None:
        if report.nodeid.endswith(".py") and not report.skipped:
            _emit("loaded" if report.passed else "unloaded", report.nodeid)
        if report.skipped and isinstance(report.longrepr, tuple):
            _emit("skipped from", report.nodeid, os.path.abspath(report.longrepr[0]))

    def pytest_runtest_makereport(self, item: Any, call: Any) -> Iterator[None]:
        if call.when == "call":
            self._asserted.discard(item.nodeid)
        if call.excinfo and call.excinfo.typename in ("Skipped", "SkipTest", "XFailed"):
            _emit("skipped from", item.nodeid, _origin(call.excinfo.tb))
        elif call.excinfo and call.when == "call" and call.excinfo.typename == "AssertionError":
            self._asserted.add(item.nodeid)
        yield

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "setup":
            self._failed_in_part.discard(report.nodeid)
        elif report.failed and hasattr(report, "context"):
            self._failed_in_part.add(report.nodeid)
        has_failed = report.nodeid in self._asserted or report.nodeid in self._failed_in_part
        if report.when == "call" and report.passed and has_failed:
            _emit("test", report.nodeid, "failed")
        elif report.when == "call" or not report.passed:
            _emit("test", report.nodeid, report.outcome)


# What `pytest.hookimpl` would set, which cannot be imported this early.
vars(_PytestProbe.pytest_runtest_makereport)["pytest_impl"] = {"hookwrapper": True}

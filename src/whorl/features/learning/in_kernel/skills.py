"""Skills as modules. Each is preloaded under its name, can be imported, and runs no code until it is used."""

import ast
import asyncio
import builtins
import functools
import hashlib
import importlib.util
import inspect
import linecache
import os
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from whorl.core.errors import WhorlError
from whorl.core.text import clip_middle, decode, encodable
from whorl.features.learning import stubs
from whorl.kernel import overlay
from whorl.kernel.inside.cells import tracebacks
from whorl.kernel.inside.functions.calling import ready
from whorl.kernel.inside.functions.pending import Pending
from whorl.kernel.inside.link import link
from whorl.kernel.inside.shell_commands.jobs import run_attached
from whorl.kernel.inside.state import state

_WITHOUT_LOADING = {
    "__class__",
    "__dict__",
    "__name__",
    "__spec__",
    "__loader__",
    "__reduce_ex__",
    "__reduce__",
}

_modules: dict[str, "Skill"] = {}
_revisions: dict[str, str] = {}
_loaded: set[str] = set()
_running: set[asyncio.Future[None]] = set()
_sources: dict[str, dict[str, str]] = {}
"""The code of each skill, in a kernel that runs a check and so cannot ask the host."""


class Skill(ModuleType):
    """The same object through every version, so that a variable that holds it never goes stale."""

    def __getattribute__(self, name: str) -> Any:
        if name not in _WITHOUT_LOADING:
            _load(self)
        value = super().__getattribute__(name)
        return _awaitable(value) if name == "run" and "__path__" in vars(self) else value

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(self, "run"):
            raise TypeError(
                f"The skill {self.__name__} has no run(). help({self.__name__}) shows what it has."
            )
        return _awaitable(vars(self)["run"])(*args, **kwargs)

    def __dir__(self) -> list[str]:
        _load(self)
        return list(vars(self))

    def __repr__(self) -> str:
        return f"<skill {self.__name__}; see help({self.__name__})>"

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _named, (self.__name__,)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in (*_revisions, "rlm") else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        if spec.name == "rlm":
            from whorl.features.learning.in_kernel import prime_runtime  # which few kernels need

            return cast(ModuleType, prime_runtime.module())
        return _load(_named(spec.name))

    def exec_module(self, module: ModuleType) -> None:
        pass


_finder = _Finder()


def offer(revisions: Mapping[str, str]) -> None:
    """Make these the only skills, by name. One that has changed or gone is unloaded."""
    for name in [name for name, revision in _revisions.items() if revisions.get(name) != revision]:
        module = _named(name)
        _unload(module)
        if vars(builtins).get(name) is module:
            del vars(builtins)[name]
    _revisions.clear()
    _revisions.update(revisions)
    for name in revisions:
        vars(builtins).setdefault(name, _named(name))
    if _finder not in sys.meta_path:
        sys.meta_path.append(_finder)  # last, so that no skill hides a project's module


def check(name: str, modules: dict[str, str], check: str) -> str | None:
    """Run a skill's check among these modules, and return what is wrong, if anything."""
    if name in modules and (hasattr(builtins, name) or importlib.util.find_spec(name)):
        return f"Something else is already named {name}. Give the skill another id."
    _sources.update({module: {"code": code} for module, code in modules.items()})
    offer(dict.fromkeys(modules, ""))
    try:
        own = vars(_load(_named(name))) if name in modules else {}
        names = {key: value for key, value in own.items() if not key.startswith("__")}
        names["__name__"] = "__main__"
        try:
            if _run_check(check, f"<check of {name}>", names) is False:
                return "Its last line is False."
        except SystemExit as leaving:
            if leaving.code not in (0, None):
                raise
    except BaseException as error:
        return encodable(clip_middle(tracebacks.describe(error), 4000))
    return None


def _run_check(code: str, origin: str, names: dict[str, Any]) -> Any:
    """Run code as a cell is run, and return the value of a bare expression at its end."""
    tree = _compile(code, origin, ast.PyCF_ONLY_AST)
    last = ast.parse("None", mode="eval").body
    if tree.body and isinstance(tree.body[-1], ast.Expr):
        last = tree.body.pop().value
    for part, mode in ((tree, "exec"), (ast.Expression(last), "eval")):
        value = eval(compile(part, origin, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True), names)
        if inspect.iscoroutine(value):
            assert state.loop
            value = state.loop.run_until_complete(value)
    return value


def _named(name: str) -> Skill:
    """Return the one module object for a skill. Stored pickles call this by name."""
    return _modules[name] if name in _modules else _modules.setdefault(name, Skill(name))


def _load(module: Skill) -> Skill:
    """Run a skill's code in its module, unless that has been done."""
    name = module.__name__
    if name in _loaded:
        return module
    try:
        source = _sources.get(name) or link.call(stubs.skill_source(name)).result()
    except WhorlError as error:
        raise ImportError(str(error), name=name) from None
    names = vars(module)
    origin = f"<skill {name}>"
    if folder := source.get("folder"):
        _install_dependencies(Path(folder, "pyproject.toml"))
        package = os.path.join(folder, "src", name)
        origin = os.path.join(package, "__init__.py")
        names.update(__path__=[package], __package__=name, __file__=origin)
    names["__spec__"] = ModuleSpec(name, _finder, origin=origin)  # type: ignore[arg-type]
    names["__spec__"].submodule_search_locations = names.get("__path__")
    _loaded.add(name)
    sys.modules.setdefault(name, module)
    try:
        code = decode(Path(origin).read_bytes()) if folder else source["code"]
        exec(_compile(code, origin), names)
    except BaseException:
        _unload(module)
        raise
    return module


def _unload(module: Skill) -> None:
    name = module.__name__
    _loaded.discard(name)
    if sys.modules.get(name) is module:
        for imported in list(sys.modules):
            if imported.partition(".")[0] == name:
                del sys.modules[imported]
    vars(module).clear()
    ModuleType.__init__(module, name)


def _compile(code: str, origin: str, flags: int = 0) -> Any:
    linecache.cache[origin] = (len(code), None, code.splitlines(keepends=True), origin)
    return compile(code, origin, "exec", flags, dont_inherit=True)


def _install_dependencies(project: Path) -> None:
    """Install a skill's dependencies into the overlay, once for each list of them."""
    import tomllib  # slow to import, and few kernels need it

    try:
        wanted = tomllib.loads(decode(project.read_bytes())).get("project", {}).get("dependencies", [])
    except FileNotFoundError:
        return
    except (OSError, ValueError) as error:
        raise ImportError(f"Cannot read {project}: {error}") from None
    wanted = [package for package in map(str, wanted) if not package.startswith("prime-agent")]
    digest = hashlib.sha256(repr(wanted).encode()).hexdigest()[:16]
    stamp = Path(sys.executable).parents[1] / f"skill-{digest}"
    if wanted and not stamp.exists():
        result = run_attached(overlay.pip_command("install", "-q", "--", *wanted), echo=False)
        if result.exit_code:
            raise ImportError(f"Cannot install what {project} needs:\n{clip_middle(result.output, 2000)}")
        importlib.invalidate_caches()
        stamp.touch()


def _awaitable(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function so that a call starts at once and can be awaited, whether or not it is async."""

    def run(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        future = Future[Any]()
        if inspect.iscoroutine(result):

            async def work() -> None:
                try:
                    future.set_result(await result)
                except BaseException as error:
                    future.set_exception(error)

            task = asyncio.ensure_future(work(), loop=asyncio._get_running_loop() or state.loop)
            _running.add(task)
            task.add_done_callback(_running.discard)
        elif inspect.isawaitable(ready(result)):
            return ready(result)
        else:
            future.set_result(result)
        return Pending(f"{function.__module__}(...)", future)

    return functools.update_wrapper(run, function)

"""Commands: declared once on a feature, then offered to cells, to users and to programs."""

import inspect
import os
import re
import typing
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, Concatenate, ParamSpec, TypedDict, TypeVar, Unpack, overload

import msgspec

from whorl.core.errors import UsageError, suggest
from whorl.core.stubs import Stub
from whorl.kernel.frames import Declaration, Parameter

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])
Owner = TypeVar("Owner")
P = ParamSpec("P")
R = TypeVar("R")
Structs = TypeVar("Structs", bound=msgspec.Struct | Sequence[msgspec.Struct])
"""A result that a stub declares as the JSON that it is sent as."""
_Method = Callable[Concatenate[Owner, P], Coroutine[Any, Any, R]]

_FIRST_WORD = re.compile(r"/([^\s/]++)(?!/)\s*(.*)", re.DOTALL)
_SLASH = re.compile(r"/([^\W\d][\w-]*(?::[\w.-]+)*)(?:\s+(.*))?", re.DOTALL)
_GARBLED = re.compile(r"(/++ ?[^\s/]{0,40})|(/[\w-]++[,:;?!])\s.*", re.DOTALL)
"""A command with stray marks, such as `//help`, `/usage?` or `/model: name`. A longer path is a message."""
_CONTROL_WORDS = {
    *("status", "show", "list", "help", "h", "?", "on", "off", "stop", "cancel", "pause", "resume", "clear"),
    *("preview", "apply", "discard", "undo", "history"),
}


class Command(msgspec.Struct, frozen=True):
    """A method as `@command` declared it."""

    name: str
    slash: str | None
    kernel: bool
    hidden: bool
    slow: bool
    any_agent: bool
    function: Callable[..., Awaitable[Any]]

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.function) or ""

    @property
    def parameters(self) -> list[inspect.Parameter]:
        return _parameters(self.function)

    @property
    def slash_usage(self) -> str:
        words = (f"<{p.name}>" if p.default is p.empty else f"[{p.name}]" for p in self.parameters)
        return " ".join((f"/{self.slash}", *words))

    def convert(self, arguments: Mapping[str, Any], usage: str | None = None) -> dict[str, Any]:
        """Return the arguments as the method's own types. Raises `UsageError` with all that is wrong."""
        converted = {}
        problems = []
        parameters = {parameter.name: parameter for parameter in self.parameters}
        for name, parameter in parameters.items():
            if name in arguments:
                try:
                    converted[name] = msgspec.convert(arguments[name], parameter.annotation, strict=False)
                except msgspec.ValidationError as error:
                    problems.append(f"{name}: {error}{_choices(parameter.annotation)}")
                except UnicodeEncodeError:
                    problems.append(f"{name} holds half of a character")
            elif parameter.default is parameter.empty:
                problems.append(f"{name} is missing")
        problems += [f"{name} is unknown" for name in arguments.keys() - parameters.keys()]
        if problems:
            signature = inspect.Signature([p.replace(annotation=p.empty) for p in self.parameters])
            raise UsageError(f"{'; '.join(problems)}. Call it as {usage or f'{self.name}{signature}'}")
        return converted


class Started(msgspec.Struct, frozen=True):
    """The result of a command that has set the agent to work."""

    started: str
    """The key of the message that did it."""
    text: str


class SlashAlias(msgspec.Struct, frozen=True):
    """A slash command that stands for another: `/name words` calls `command(name, words)`."""

    command: str
    doc: str
    hint: str = ""
    """How its words are written."""
    is_family: bool = False
    """Whether it also stands for every `/name__member`, since its members are not known in advance."""


def refuse_control_word(slash: str, text: str, advice: str) -> None:
    """Raise `UsageError` if a command's free text is one word like `status`, which no model should get."""
    word = text.strip()
    if word.lstrip("-").casefold() in _CONTROL_WORDS:
        raise UsageError(f"/{slash} has no action {word}. {advice} If that is your text, use more words.")


class _Options(TypedDict, total=False):
    slash: str | None
    kernel: bool
    hidden: bool
    slow: bool
    any_agent: bool


@overload
def command(name: str, **options: Unpack[_Options]) -> Callable[[Handler], Handler]: ...
@overload
def command(
    name: Stub[P, R], **options: Unpack[_Options]
) -> Callable[[_Method[Owner, P, R | Structs]], _Method[Owner, P, R | Structs]]: ...
def command(
    name: str | Stub[..., Any],
    *,
    slash: str | None = None,
    kernel: bool = False,
    hidden: bool = False,
    slow: bool = False,
    any_agent: bool = False,
) -> Any:
    """Declare an async method of a feature. Its annotations check arguments; its docstring is the help.

    Clients call it by `name`, and users as `/slash`. With `kernel`, cells get a function at the dotted
    `name`, which returns an awaitable at once if `slow`. With `hidden`, only the kernel's own code calls it.
    With `any_agent`, a client may run it in a sub-agent too. If Whorl's own code calls it, give its stub
    (see `whorl.core.stubs`) in place of its name.
    """

    def declare(function: Handler) -> Handler:
        wire_name = name if isinstance(name, str) else name.name
        declared = Command(wire_name, slash, kernel or hidden, hidden, slow, any_agent, function)
        vars(function)["command"] = declared
        return function

    return declare


class Commands:
    """All the commands of one agent's features."""

    def __init__(
        self, owners: Iterable[object], slash_aliases: Callable[[], dict[str, SlashAlias]] = dict
    ) -> None:
        self.slash_aliases = slash_aliases
        self._by_name: dict[str, Command] = {}
        self._owners: dict[str, object] = {}
        for owner in owners:
            for declared in declared_by(typing.cast(type, type(owner))):
                self._by_name.setdefault(declared.name, declared)
                if self._owners.setdefault(declared.name, owner) is not owner:
                    raise UsageError(f"Two features declare the command {declared.name}.")
        self.slashes = {found.slash: found for found in self._by_name.values() if found.slash}

    def declarations(self) -> tuple[Declaration, ...]:
        """Return the commands that a kernel offers to cells as functions."""
        return tuple(_declaration(c) for c in self._by_name.values() if c.kernel and not c.hidden)

    def is_for_any_agent(self, name: str) -> bool:
        return name in self._by_name and self._by_name[name].any_agent

    async def call(self, name: str, arguments: Mapping[str, Any], from_kernel: bool = False) -> Any:
        """Run a command for a client or a kernel, and return its result as plain data."""
        offered = [c.name for c in self._by_name.values() if (c.kernel if from_kernel else not c.hidden)]
        if name not in offered:
            raise UsageError(f"There is no command {name}.{suggest(name, offered)}")
        found = self._by_name[name]
        result = await found.function(self._owners[name], **found.convert(arguments))
        return msgspec.to_builtins(result, builtin_types=(bytes,))

    def parse(self, text: str) -> tuple[str, dict[str, Any]] | None:
        """Return the name and arguments of a slash command, or None if the text is a message."""
        typed = _FIRST_WORD.fullmatch(text.strip())
        if typed and typed[1] not in self.slashes and (alias := self._alias(typed[1])):
            return alias.command, {"name": typed[1], "words": typed[2]}
        match = _SLASH.fullmatch(text.strip())
        if match is None:
            if garbled := _GARBLED.fullmatch(text.strip()):
                raise self._unknown(garbled[1] or garbled[2])
            return None
        slash, rest = match.groups("")
        family, _, member = slash.partition(":")  # `/skill:name` is `/skill name`
        if member and family in self.slashes:
            return self.parse(f"/{family} {member} {rest}")
        if slash not in self.slashes:
            if rest and os.path.exists(f"/{slash}"):
                return None
            raise self._unknown(f"/{slash}")
        found = self.slashes[slash]
        names = [parameter.name for parameter in found.parameters]
        words = rest.split(None, max(0, len(names) - 1))  # the last argument takes all that is left
        if len(words) > len(names):
            raise UsageError(f"/{slash} takes no arguments.")
        return found.name, found.convert(dict(zip(names, words, strict=False)), found.slash_usage)

    def _alias(self, typed: str) -> SlashAlias | None:
        aliases = self.slash_aliases()
        if typed in aliases:
            return aliases[typed]
        for name, alias in aliases.items():
            if alias.is_family and typed.startswith(f"{name}__"):
                return alias
        return None

    def _unknown(self, typed: str) -> UsageError:
        known = (f"/{name}" for name in (*self.slashes, *self.slash_aliases()))
        hint = suggest(typed, known) or " /help lists them."
        return UsageError(f"There is no command {typed}.{hint}")


def _choices(annotation: Any) -> str:
    kinds = (annotation, *typing.get_args(annotation))
    literals = [kind for kind in kinds if typing.get_origin(kind) is typing.Literal]
    choices = [str(choice) for literal in literals for choice in typing.get_args(literal)]
    return f" (choose from {', '.join(choices)})" if choices else ""


@cache
def _declaration(declared: Command) -> Declaration:
    parameters = tuple(
        Parameter(p.name, True) if p.default is p.empty else Parameter(p.name, False, p.default)
        for p in declared.parameters
    )
    return Declaration(declared.name, parameters, declared.doc, declared.slow)


@cache
def declared_by(kind: type) -> tuple[Command, ...]:
    """Return the commands of a class, inherited ones included."""
    members: dict[str, Any] = {}
    for ancestor in reversed(kind.__mro__):
        members.update(vars(ancestor))
    functions = filter(inspect.isfunction, members.values())
    return tuple(vars(function)["command"] for function in functions if "command" in vars(function))


@cache
def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    hints = typing.get_type_hints(function, include_extras=True)
    _, *parameters = inspect.signature(function).parameters.values()
    return [parameter.replace(annotation=hints.get(parameter.name, Any)) for parameter in parameters]

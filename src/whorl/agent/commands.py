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

_SLASH = re.compile(r"/([^\W\d][\w-]*(?::[\w.-]+)?)(?:\s+(.*))?", re.DOTALL)
_GARBLED = re.compile(r"(/++ ?[^\s/]{0,40})|(/[\w-]++[,:;?!])\s.*", re.DOTALL)
"""A command with stray marks, such as `//help`, `/usage?` or `/model: name`. A longer path is a message."""
_CONTROL_WORDS = {
    *("status", "show", "list", "help", "h", "?", "on", "off", "stop", "cancel", "pause", "resume", "clear"),
    *("preview", "apply", "discard", "undo", "history"),
}


class Command(msgspec.Struct, frozen=True):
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
        converted, problems = {}, []
        for each in self.parameters:
            if each.name in arguments:
                try:
                    converted[each.name] = msgspec.convert(
                        arguments[each.name], each.annotation, strict=False
                    )
                except msgspec.ValidationError as error:
                    problems.append(f"{each.name}: {error}{_choices(each.annotation)}")
                except UnicodeEncodeError:
                    problems.append(f"{each.name} holds half of a character")
            elif each.default is each.empty:
                problems.append(f"{each.name} is missing")
        problems += [f"{name} is unknown" for name in arguments.keys() - {p.name for p in self.parameters}]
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
    """`/name words` calls `command` with that `name`, and the `words`."""

    command: str
    doc: str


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
        vars(function)["command"] = Command(
            wire_name, slash, kernel or hidden, hidden, slow, any_agent, function
        )
        return function

    return declare


class Commands:
    """All the commands of one agent's features."""

    def __init__(
        self, owners: Iterable[object], slash_aliases: Callable[[], dict[str, SlashAlias]] = dict
    ) -> None:
        self.slash_aliases = slash_aliases
        self._by_name: dict[str, tuple[object, Command]] = {}
        for owner in owners:
            for each in declared_by(typing.cast(type, type(owner))):
                if self._by_name.setdefault(each.name, (owner, each))[0] is not owner:
                    raise UsageError(f"Two features declare the command {each.name}.")
        self.slashes = {each.slash: each for _, each in self._by_name.values() if each.slash}

    def declarations(self) -> tuple[Declaration, ...]:
        return tuple(
            _declaration(each) for _, each in self._by_name.values() if each.kernel and not each.hidden
        )

    def is_for_any_agent(self, name: str) -> bool:
        return name in self._by_name and self._by_name[name][1].any_agent

    async def call(self, name: str, arguments: Mapping[str, Any], from_kernel: bool = False) -> Any:
        offered = {
            key: pair
            for key, pair in self._by_name.items()
            if (pair[1].kernel if from_kernel else not pair[1].hidden)
        }
        if name not in offered:
            raise UsageError(f"There is no command {name}.{suggest(name, offered)}")
        owner, found = offered[name]
        return msgspec.to_builtins(
            await found.function(owner, **found.convert(arguments)), builtin_types=(bytes,)
        )

    def parse(self, text: str) -> tuple[str, dict[str, Any]] | None:
        """A slash command's name and arguments, the last of which takes the rest. None for a message."""
        if not (match := _SLASH.fullmatch(text.strip())):
            if garbled := _GARBLED.fullmatch(text.strip()):
                raise self._unknown(garbled[1] or garbled[2])
            return None
        family, _, member = match[1].partition(":")  # `/skill:name` is `/skill name`
        if member and family in self.slashes:
            return self.parse(f"/{family} {member} {match[2] or ''}")
        if (found := self.slashes.get(match[1])) is None:
            if shorthand := self.slash_aliases().get(match[1]):
                return shorthand.command, {"name": match[1], "words": match[2] or ""}
            if match[2] and os.path.exists(f"/{match[1]}"):
                return None
            raise self._unknown(f"/{match[1]}")
        names = [each.name for each in found.parameters]
        words = (match[2] or "").split(None, max(0, len(names) - 1))
        if len(words) > len(names):
            raise UsageError(f"/{found.slash} takes no arguments.")
        return found.name, found.convert(dict(zip(names, words, strict=False)), found.slash_usage)

    def _unknown(self, typed: str) -> UsageError:
        known = (f"/{name}" for name in (*self.slashes, *self.slash_aliases()))
        hint = suggest(typed, known) or " /help lists them."
        return UsageError(f"There is no command {typed}.{hint}")


def _choices(annotation: Any) -> str:
    literals = (
        each
        for each in (annotation, *typing.get_args(annotation))
        if typing.get_origin(each) is typing.Literal
    )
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
    members = {name: member for each in reversed(kind.__mro__) for name, member in vars(each).items()}
    return tuple(
        vars(each)["command"]
        for each in members.values()
        if inspect.isfunction(each) and "command" in vars(each)
    )


@cache
def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    hints = typing.get_type_hints(function, include_extras=True)
    _, *parameters = inspect.signature(function).parameters.values()
    return [each.replace(annotation=hints.get(each.name, Any)) for each in parameters]

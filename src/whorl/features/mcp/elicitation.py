"""Putting a server's request for input to the user, as one question for consent and one for each field."""

import math
from typing import Any

import msgspec
from msgspec import Struct

from whorl.agent.interfaces import Questions
from whorl.core.log.questions import Asked
from whorl.core.text import clip

_MOST_FIELDS = 50
_LONGEST_TEXT = 4000
_SKIP = "-"
_TYPES: dict[str, type] = {"string": str, "integer": int, "number": float}


class Choice(Struct, frozen=True):
    const: str
    title: str = ""


class Choices(Struct, frozen=True, rename="camel"):
    """The values to choose from, in any of the three ways in which MCP writes them."""

    enum: tuple[str, ...] = ()
    enum_names: tuple[str, ...] = ()
    one_of: tuple[Choice, ...] = ()
    any_of: tuple[Any, ...] = ()

    @property
    def titles(self) -> dict[str, str]:
        """What to show for each value."""
        constants = [each for each in self.any_of if isinstance(each, dict) and "const" in each]
        titled = (*self.one_of, *msgspec.convert(constants, list[Choice]))
        titles = {value: value for value in self.enum} | dict(zip(self.enum, self.enum_names, strict=False))
        return titles | {choice.const: choice.title or choice.const for choice in titled}


class Field(Choices, frozen=True):
    """One field of a form, as the server's schema describes it."""

    type: str = "string"
    title: str = ""
    description: str = ""
    format: str = ""
    default: Any = None
    items: Choices = Choices()
    minimum: float | None = None
    maximum: float | None = None
    min_length: int = 0
    max_length: int | None = None
    min_items: int = 0
    max_items: int | None = None

    @property
    def options(self) -> dict[str, str]:
        return {"yes": "yes", "no": "no"} if self.type == "boolean" else self.titles

    @property
    def how_to_write(self) -> str:
        if self.type == "array":
            return f"Separate your choices with commas: {', '.join(self.items.titles.values())}."
        if self.type in ("integer", "number"):
            return "Type a whole number." if self.type == "integer" else "Type a number."
        return f"Format: {self.format}." if self.format else ""

    def value_of(self, text: str) -> Any:
        """Return what the user typed as the field's type. Raises `ValueError` with what is wrong."""
        if self.type == "boolean":
            return text == "yes"
        if self.type == "array":
            values = [self._item(word.strip()) for word in text.split(",") if word.strip()]
            _check("The number of choices", len(set(values)), self.min_items, self.max_items)
            return list(dict.fromkeys(values))
        value: Any = msgspec.convert(text, _TYPES.get(self.type, str), strict=False)
        if isinstance(value, str):
            _check("The length", len(value), self.min_length, self.max_length)
        elif not math.isfinite(value):
            raise ValueError("The number must be finite")
        else:
            _check("The number", value, self.minimum, self.maximum)
        return value

    def _item(self, word: str) -> str:
        for value, title in self.items.titles.items():
            if word.casefold() in (value.casefold(), title.casefold()):
                return value
        if self.items.titles:
            raise ValueError(f"{word} is not one of the choices")
        return word


class Form(Struct, frozen=True):
    properties: dict[str, Field] = {}
    required: tuple[str, ...] = ()


class _Unanswered(Exception):
    """The user has withdrawn a question, or nobody can answer it."""


async def answer(questions: Questions, server: str, params: dict[str, Any]) -> dict[str, Any]:
    """Return the result for an `elicitation/create` request. With nobody to ask, it is declined."""
    try:
        form = msgspec.convert(params.get("requestedSchema", {}), Form)
        fields = [field.title or name for name, field in form.properties.items()]
        if len(fields) > _MOST_FIELDS or not await _consents(questions, server, params, fields):
            return {"action": "decline"}
        if "url" in params:
            return {"action": "accept"}
        content = {}
        for name, field in form.properties.items():
            heading = f"For the MCP server {server}: {field.title or name}"
            value = await _value(questions, heading, field, name in form.required)
            if value is not None:
                content[name] = value
        return {"action": "accept", "content": content}
    except msgspec.ValidationError:  # a form that MCP does not allow
        return {"action": "decline"}
    except _Unanswered:
        return {"action": "cancel" if questions.can_be_answered else "decline"}


async def _consents(questions: Questions, server: str, params: dict[str, Any], fields: list[str]) -> bool:
    """Ask whether to answer at all. Only a choice answers this, so no stray message reaches the server."""
    text = f"The MCP server {server} asks: {clip(params['message'], _LONGEST_TEXT)}"
    detail = clip(f"It wants: {', '.join(fields)}", _LONGEST_TEXT) if fields else ""
    if "url" in params:
        detail = f"To accept, open this address yourself: {params['url']}"
    synonyms = {"yes": "accept", "y": "accept", "no": "decline", "n": "decline"}
    question = Asked(text, ("accept", "decline"), detail=detail, synonyms=synonyms, takes_text=False)
    return await _ask(questions, question) == "accept"


async def _value(questions: Questions, heading: str, field: Field, is_required: bool) -> Any:
    """Ask for a field until its answer is valid. Return None if it is left out."""
    options = field.options
    skipping = ""
    if field.default is not None:
        skipping = f"Use the default, {msgspec.json.encode(field.default).decode()}"
    elif not is_required:
        skipping = "Leave it out"
    if options and skipping:
        options = options | {_SKIP: skipping}
    hint = f"{skipping}, by typing {_SKIP}" if skipping and not options else ""
    problem = ""
    while True:
        lines = (problem, field.description, field.how_to_write, hint)
        question = Asked(
            clip(heading, _LONGEST_TEXT),
            tuple(options),
            detail=clip("\n".join(filter(None, lines)), _LONGEST_TEXT),
            labels=tuple(options.values()),
            takes_text=not options,
        )
        text = await _ask(questions, question)
        if skipping and text == _SKIP:
            return field.default
        try:
            return field.value_of(text)
        except ValueError as error:
            problem = f"{error}. Try again."


async def _ask(questions: Questions, question: Asked) -> str:
    answered = await questions.ask(question)
    if answered.text is None:
        raise _Unanswered
    return answered.text


def _check(what: str, value: float, least: float | None, most: float | None) -> None:
    if least is not None and value < least:
        raise ValueError(f"{what} must be at least {least:g}")
    if most is not None and value > most:
        raise ValueError(f"{what} must be at most {most:g}")

"""`llm_query()` and `llm_query_batched()`: plain model calls from a cell."""

import json
from collections.abc import Iterable
from typing import Any

from whorl.core.errors import WhorlError
from whorl.core.stubs import Request
from whorl.core.text import encodable
from whorl.features.subagents import stubs
from whorl.features.subagents.in_kernel import payloads
from whorl.kernel.inside.functions.calling import checked, wrong
from whorl.kernel.inside.functions.slow_calls import SlowCall


class QueryFailed(WhorlError):
    """A query gave no answer, or none that fits its schema.

    Example:
        answers = await llm_query_batched(["Name a fruit.", "Name a tree."])
        failed = [answer for answer in answers if isinstance(answer, QueryFailed)]
    """


@checked
def llm_query(prompt: str, model: str | None = None, schema: Any = None) -> SlowCall:
    """`await llm_query(prompt)`: one model call, with no kernel, tools or history. Gives its text.

    With `schema`, a JSON schema or a type such as list[int], it gives plain JSON data that fits.

    Example:
        title = await llm_query("Give a title for a report on slow tests.")
    """
    if not isinstance(prompt, str):
        raise wrong(llm_query, f"the prompt must be one string, not {type(prompt).__name__}")

    def only(answers: list[dict[str, str]]) -> Any:
        value = _value(answers[0])
        if isinstance(value, QueryFailed):
            raise value
        return value

    return _Queries("llm_query(...)", _request([prompt], model, schema), only)


@checked
def llm_query_batched(prompts: Iterable[str], model: str | None = None, schema: Any = None) -> SlowCall:
    """`await llm_query_batched(prompts)`: llm_query for each, concurrently. Gives a list in their order.

    A query that fails leaves a QueryFailed exception in its place. This counts against the cell's timeout.

    Example:
        moods = await llm_query_batched([f"Happy or sad? {text}" for text in ("Great!", "Oh no.")])
    """
    listed = list(prompts) if isinstance(prompts, Iterable) and not isinstance(prompts, str) else None
    if listed is None or not all(isinstance(prompt, str) for prompt in listed):
        raise wrong(llm_query_batched, "prompts must be a list of strings")

    def every(answers: list[dict[str, str]]) -> list[Any]:
        if failed := _errors(answers):
            print(f"[{len(failed)} of {len(answers)} queries failed; see the exceptions: {failed[0]}]")
        return list(map(_value, answers))

    return _Queries("llm_query_batched(...)", _request(listed, model, schema), every)


class _Queries(SlowCall):
    def _notice(self) -> str | None:
        errors = [] if self._future.exception() else _errors(self._future.result())
        return f"{self._label}, which nobody awaited, failed: {errors[0]}" if errors else super()._notice()


def _request(prompts: list[str], model: str | None, schema: Any) -> Request[list[dict[str, str]]]:
    texts = [str.__str__(encodable(prompt)) for prompt in prompts]
    return stubs.ask_queries(texts, model, payloads.json_schema(schema))


def _errors(answers: list[dict[str, str]]) -> list[str]:
    return [answer["error"] for answer in answers if "error" in answer]


def _value(answer: dict[str, str]) -> Any:
    if "error" in answer:
        return QueryFailed(answer["error"])
    return json.loads(answer["json"]) if "json" in answer else answer["text"]

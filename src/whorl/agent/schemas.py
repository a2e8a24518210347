"""Holding a model's answer to a JSON schema. These block, so call them in a thread."""

import contextlib
import json
import re
import signal
import sys
from collections.abc import Iterator
from typing import Any

from whorl.core import processes
from whorl.core.errors import UsageError
from whorl.core.interpreter import python_command
from whorl.core.text import clip, encodable

Schema = dict[str, Any]

_TIME_TO_MATCH = 5


def check(schema: Schema) -> None:
    """Raise `UsageError` unless this is a valid JSON schema."""
    import jsonschema

    try:
        jsonschema.validators.validator_for(schema).check_schema(schema)
    except jsonschema.SchemaError as error:
        raise UsageError(f"The schema is not a JSON schema: {clip(error.message, 300)}.") from None


def problem(schema: Schema, encoded: str | bytes) -> str | None:
    """Return why this JSON does not fit the schema, or None if it does."""
    written = json.dumps(schema)
    if not re.search(r'"pattern(Properties)?":', written):
        return _problem(schema, encoded)
    # A regular expression can take for ever, and holds every thread of its process meanwhile.
    given = written.encode() + b"\n" + (encoded.encode() if isinstance(encoded, str) else encoded)
    try:
        finished = processes.run_blocking(python_command(__name__), given)
    except OSError as error:
        raise UsageError(f"The schema cannot be applied: {error}.") from None
    if finished.code == -signal.SIGPROF:
        return f"matching it against the schema's patterns took over {_TIME_TO_MATCH} s"
    if finished.code:
        raise UsageError(clip(finished.stderr.decode(errors="replace").strip().rpartition("\n")[2], 500))
    return finished.stdout.decode() or None


def main() -> None:
    """Do the work of `problem` in a process of its own, which a timer ends."""
    signal.setitimer(signal.ITIMER_PROF, _TIME_TO_MATCH)
    schema, _, encoded = sys.stdin.buffer.read().partition(b"\n")
    try:
        sys.stdout.write(encodable(_problem(json.loads(schema), encoded) or ""))
    except UsageError as error:
        sys.exit(str(error))


def _problem(schema: Schema, encoded: str | bytes) -> str | None:
    import jsonschema
    import referencing.exceptions

    # With an empty registry, so that a `$ref` is never fetched.
    validator = jsonschema.validators.validator_for(schema)(schema, registry=referencing.Registry())
    try:
        error = jsonschema.exceptions.best_match(validator.iter_errors(json.loads(encoded)))
    except (ValueError, RecursionError) as unreadable:
        return f"it is not JSON ({unreadable})"
    except referencing.exceptions.Unresolvable as unresolved:
        raise UsageError(f"The schema refers to {unresolved.ref}, which is not in it.") from None
    return None if error is None else f"{clip(error.message, 500)} at {error.json_path}"


def json_in(text: str) -> str:
    """Return the JSON in a model's answer, without the fences and words around it."""
    fenced = re.findall(r"```(?:json)?[^\S\n]*\n(.*?)```", text, re.DOTALL)
    for candidate in (text, *reversed(fenced), *_spans(text)):
        with contextlib.suppress(ValueError, RecursionError):
            json.loads(candidate)
            return candidate
    return text


def _spans(text: str) -> Iterator[str]:
    """Yield the text from the first bracket to the last of its kind, and then the same in what follows."""
    end = 0
    while True:
        pairs = ((text.find(opening, end), text.rfind(closing) + 1) for opening, closing in ("{}", "[]"))
        found = [(start, stop) for start, stop in pairs if 0 <= start < stop]
        if not found:
            return
        start, end = min(found)
        yield text[start:end]

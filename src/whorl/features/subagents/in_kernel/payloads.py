"""Packing Python values to send to another kernel, and schemas for the values that come back."""

import contextlib
import hashlib
import io
from collections.abc import Mapping
from typing import Any

import msgspec

from whorl.kernel.inside import origins, variables
from whorl.kernel.inside.values import bundles, loading, module_state, package_state, pickling


def pack(values: Mapping[str, Any]) -> bytes:
    """Pickle values with the globals that their functions use. Raises `TypeError` if one cannot be."""
    module_state.note_imports()
    file = io.BytesIO()
    failures = bundles.dump(values, file, pickling.Portable)
    # A function of one of the user's modules must find that module as the cells left it.
    file.seek(0)
    state = module_state.collect() if bundles.read_header(file).has_users_code else {}
    if state:
        failures = bundles.dump({**values, **state}, file, pickling.Portable)
    for name, reason in failures.items():
        raise TypeError(f"`{name}` cannot go to another kernel: {reason}")
    return file.getvalue()


def pack_namespace() -> bytes:
    """Pickle all the variables that can be, with what cells have set in modules."""
    module_state.note_imports()
    file = io.BytesIO()
    bundles.dump(variables.own() | module_state.collect() | package_state.collect(), file)
    return file.getvalue()


def digest(values: Mapping[str, Any], payload: bytes) -> str:
    """Return a digest by which to recognise these values, packed as `payload`, when they are sent again.

    Equal values can have different pickles, so plain data is encoded in a fixed order instead.
    """
    try:
        encoded = msgspec.msgpack.encode(dict(values), order="deterministic")
    except Exception:
        encoded = payload
    return hashlib.blake2b(encoded, digest_size=16).hexdigest()


def unpack(payload: bytes) -> Any:
    """Load the one value in a sub-agent's reply."""
    loaded = _load(payload)
    for reason in loaded.failures.values():
        raise TypeError(f"The reply cannot be loaded here: {reason}")
    return next(iter(loaded.values.values()))


def receive(descriptor: int) -> dict[str, str]:
    """Make a payload's values variables of this kernel. Return by name why some could not be loaded."""
    with open(descriptor, "rb") as file:
        loaded = _load(file.read())
    variables.namespace().update(loaded.values)
    return loaded.failures | {f"{module}.*": difference for module, difference in loaded.differences.items()}


def _load(payload: bytes) -> loading.Loaded:
    """Load a payload. The user's modules that this kernel has imported already stay as they are."""
    return loading.load(io.BytesIO(payload), untouched=origins.users_modules(), is_copy=True)


def json_schema(schema: Any) -> dict[str, Any] | None:
    """Return the JSON schema for a `schema=` argument, which may also be a type."""
    if schema is None:
        return None
    if isinstance(schema, Mapping):
        return dict(schema)
    if hasattr(schema, "model_json_schema"):
        return dict(schema.model_json_schema())
    with contextlib.suppress(TypeError):
        return msgspec.json.schema(schema)
    raise TypeError(f"schema must be a JSON schema or a type such as list[int], not {schema!r}")


def as_json(value: Any) -> bytes | None:
    """Return a value as JSON, to check against a schema, or None if it has no such form."""

    def plain(other: Any) -> Any:
        return other.model_dump(mode="json") if hasattr(other, "model_dump") else other.tolist()

    with contextlib.suppress(Exception):
        return msgspec.json.encode(value, enc_hook=plain)
    return None

"""Python values on their way to another kernel, and schemas for those that are to come back."""

import contextlib
import hashlib
import io
import sys
from collections.abc import Mapping
from typing import Any

import msgspec


def pack(values: Mapping[str, Any], strict: bool = True) -> tuple[bytes, dict[str, str]]:
    """With why some were left out, unless `strict`, when that raises."""
    from whorl.kernel.inside import pickling

    file = io.BytesIO()
    failures = pickling.dump(values, file, pickling.Portable if strict else pickling.Pickler)
    for name, reason in failures.items() if strict else ():
        raise TypeError(f"`{name}` cannot go to another kernel: {reason}")
    return file.getvalue(), failures


def digest(values: Mapping[str, Any], parcel: bytes) -> str:
    """A digest by which to recognise these values, which `parcel` holds, when they are sent again.

    Equal values can have different pickles, so plain data is encoded in a fixed order instead.
    """
    try:
        encoded = msgspec.msgpack.encode(dict(values), order="deterministic")
    except Exception:
        encoded = parcel
    return hashlib.blake2b(encoded, digest_size=16).hexdigest()


def unpack(parcel: bytes) -> Any:
    """The one value in it."""
    from whorl.kernel.inside import pickling

    values, failures = pickling.load(io.BytesIO(parcel))
    for reason in failures.values():
        raise TypeError(f"The reply cannot be loaded here: {reason}")
    return next(iter(values.values()))


def receive(descriptor: int) -> dict[str, str]:
    """Bind a parcel's values in the namespace. Returns why some could not be."""
    from whorl.kernel.inside import pickling

    with open(descriptor, "rb") as file:
        values, failures = pickling.load(file)
    vars(sys.modules["__main__"]).update(values)
    return failures


def json_schema(schema: Any) -> dict[str, Any] | None:
    if schema is None or isinstance(schema, Mapping):
        return None if schema is None else dict(schema)
    if hasattr(schema, "model_json_schema"):
        return dict(schema.model_json_schema())
    with contextlib.suppress(TypeError):
        return msgspec.json.schema(schema)
    raise TypeError(f"schema must be a JSON schema or a type such as list[int], not {schema!r}")


def as_json(value: Any) -> bytes | None:
    """For checking against a schema. None if it has no such form."""

    def plain(other: Any) -> Any:
        return other.model_dump(mode="json") if hasattr(other, "model_dump") else other.tolist()

    with contextlib.suppress(Exception):
        return msgspec.json.encode(value, enc_hook=plain)
    return None

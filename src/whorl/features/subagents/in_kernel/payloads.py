"""Python values on their way to another kernel, and schemas for those that are to come back."""

import contextlib
import hashlib
import io
import sys
from collections.abc import Mapping
from typing import Any

import msgspec

from whorl.kernel.inside import origins
from whorl.kernel.inside.values import bundles, loading, module_state, package_state, pickling
from whorl.kernel.inside.values.loading import Loaded


def pack(values: Mapping[str, Any], strict: bool = True) -> tuple[bytes, dict[str, str]]:
    """With why some were left out, unless `strict`, when that raises."""

    module_state.note_imports()
    file = io.BytesIO()
    if strict:
        failures = bundles.dump(values, file, pickling.Portable)
        # A function of one of the user's modules must find that module as the cells left it.
        file.seek(0)
        state = module_state.collect() if bundles.read_header(file).has_users_code else {}
        if state:
            failures = bundles.dump({**values, **state}, file, pickling.Portable)
    else:
        failures = bundles.dump({**values, **module_state.collect(), **package_state.collect()}, file)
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
    loaded = _load(parcel)
    for reason in loaded.failures.values():
        raise TypeError(f"The reply cannot be loaded here: {reason}")
    return next(iter(loaded.values.values()))


def receive(descriptor: int) -> dict[str, str]:
    """Bind a parcel's values in the namespace. Returns why some could not be."""
    with open(descriptor, "rb") as file:
        loaded = _load(file.read())
    vars(sys.modules["__main__"]).update(loaded.values)
    return loaded.failures | {f"{module}.*": difference for module, difference in loaded.differences.items()}


def _load(parcel: bytes) -> Loaded:
    """The user's modules that this kernel has imported already stay as they are."""

    imported = {name for name, module in list(sys.modules.items()) if origins.is_users_module(module)}
    return loading.load(io.BytesIO(parcel), untouched=imported, is_copy=True)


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

"""How a feature tells a supervisor what to enforce, without the supervisor importing the feature."""

import msgspec
from msgspec import Struct


class Policy(Struct, frozen=True):
    enforcer: str
    """A subclass of `Enforcer`, as `module:Class`."""
    settings: bytes
    """What that class is constructed with, as msgpack."""

    @classmethod
    def of(cls, enforcer: str, settings: Struct) -> "Policy":
        return cls(enforcer, msgspec.msgpack.encode(settings))

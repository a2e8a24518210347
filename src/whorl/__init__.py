"""Whorl's public Python API, which docs/programming/python.md describes."""

__version__ = "0.1.0"
__all__ = [
    "Event",
    "Feature",
    "Question",
    "Result",
    "Run",
    "Session",
    "Stopped",
    "UsageError",
    "WhorlError",
    "command",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from whorl.agent.commands import command
    from whorl.agent.feature import Feature
    from whorl.core.errors import UsageError, WhorlError
    from whorl.frontends.sdk import Event, Question, Result, Run, Session, Stopped
else:

    def __getattr__(name: str) -> object:
        """On first use, since every command imports this module."""
        if name not in __all__:
            raise AttributeError(f"module 'whorl' has no attribute {name!r}")
        import importlib

        places = {"command": "agent.commands", "Feature": "agent.feature"}
        place = "core.errors" if name.endswith("Error") else places.get(name, "frontends.sdk")
        return getattr(importlib.import_module(f"whorl.{place}"), name)

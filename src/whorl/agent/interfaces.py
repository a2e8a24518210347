"""What features offer one another and the agent, since no feature imports another.

One feature provides each interface, by subclassing it. A caller finds it with `agent.feature(Interface)`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from whorl.agent.commands import SlashAlias
from whorl.core.log.entries import Entry


class NetworkPolicy(ABC):
    """How the host may use the network on a cell's behalf."""

    @property
    @abstractmethod
    def allows_network(self) -> bool:
        """Whether it may use the network at all."""

    @abstractmethod
    def web_proxy(self) -> str | None:
        """Return the proxy through which it must fetch a page, if any."""


class FileUndo(ABC):
    """The record of changes to files, from which they can be undone."""

    @abstractmethod
    def undoable_folder(self) -> Path | None:
        """Return the most of the project that cells may change unasked. Ask the root's."""

    @abstractmethod
    async def before_outside_work(self) -> None:
        """Note that a program outside the kernel is about to work for the running cell, and may write."""


class SavedVariables(ABC):
    """The copy of the kernel's variables in the session's `kernel` folder."""

    @abstractmethod
    async def persist(self) -> None:
        """Return once the copy is up to date, for a fork or a new kernel to load."""


class PromptDigest(ABC):
    """A section of the preamble that its feature keeps current itself."""

    @abstractmethod
    async def digest(self) -> tuple[str, Sequence[Entry]]:
        """Return the section, and the entries that record what is in it."""


class SlashAliases(ABC):
    """Slash commands that depend on the session."""

    @abstractmethod
    def shorthands(self) -> dict[str, SlashAlias]:
        """Return them by name."""

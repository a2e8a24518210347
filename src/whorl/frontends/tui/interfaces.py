"""What screens and slash commands may ask of the app, which imports them."""

import asyncio
from collections.abc import Coroutine
from typing import Any, Protocol

from textual.screen import Screen

from whorl.core.home import Home
from whorl.frontends.tui.alerts import Alerts
from whorl.frontends.tui.editor import Editor
from whorl.frontends.tui.history import History


class Application(Protocol):
    home: Home
    history: History
    alerts: Alerts

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a task that ends with the app, and whose failure ends the app."""

    async def ask(self, screen: Screen[Any]) -> Any:
        """Show a screen, and return what it is dismissed with."""

    def copy(self, text: str) -> None:
        """Put a text on the clipboard."""

    def fresh_opening(self, with_choices: bool = True) -> dict[str, Any]:
        """Return the command line's opening, without the session that it names."""

    async def choose_session(self) -> None:
        """Show the Agents View, and go where the user chooses."""

    async def edit_outside(self, editor: Editor) -> None:
        """Give the terminal to the user's own editor, to write the prompt."""

    def leave(self) -> None:
        """End the app, once what the user has submitted is sent."""

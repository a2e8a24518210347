"""Slash commands. A few are the interface's own, and the rest are the session's."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass

from whorl.client.session_handle import printed
from whorl.core.errors import UsageError
from whorl.core.stubs import Request
from whorl.features.conversation.stubs import set_model, tree_nodes
from whorl.frontends.tui import dialogs
from whorl.frontends.tui.blocks import Answer, CommandOutput
from whorl.frontends.tui.interfaces import Application
from whorl.frontends.tui.screens.tree import Tree
from whorl.frontends.tui.shown_session import ShownSession

_ONLY_WHEN_BARE = ("model", "tree")
"""With an argument, these are the session's."""
_KEYS = """\
Enter        send; while it works, steer    Alt+Enter   queue a follow-up
Ctrl+J, \\    new line                       Ctrl+G      write in $EDITOR
Esc, Ctrl+C  interrupt                      ↑           queue, then history
PgUp, PgDn   scroll                         Ctrl+O      unfold all; click one
←            the Agents View                drag        copy
Ctrl+F       search the conversation        Esc Esc     rewind to a cell
@file        attach                         !cmd        shell; !! hides it
F8           drop what was just learned"""


@dataclass
class SlashCommands:
    """The method `do_name` is the interface's own `/name`, and its docstring is what `/help` shows."""

    app: Application
    session: ShownSession
    copy: Callable[[str], None]

    async def run(self, text: str) -> bool:
        """Run a slash command. Return False if it is really a message, as one that starts with a path is."""
        name, *rest = text[1:].split(None, 1) or [""]
        argument = "".join(rest).strip()
        handler = getattr(self, "do_quit" if name == "exit" else f"do_{name}", None)
        if handler and not (argument and name in _ONLY_WHEN_BARE):
            output = await handler(argument)
        else:
            handle = await self.session.ensure_loaded()
            parsed = await handle.parse(text)
            if parsed is None:
                return False
            output = await self._call(parsed)
        if output:
            self.session.add(CommandOutput(text, output))
        return True

    async def _call(self, command: Request[object]) -> str | None:
        """Run one of the session's commands, and return what to show."""
        with self.session.waiting("the command"):
            result = await self.session.command(command)
        match result:
            case {"moved_to": log}:
                await self.session.open(self.session.handle.reopening(log))
            case {"started": _}:
                return None
        return None if command.name in self.session.shown_outputs else printed(result)

    async def _reopen(self) -> bool:
        """Have the session read settings, keys and files again. Return False if it has to stay as it is."""
        handle = await self.session.ensure_loaded()
        if self.session.is_unused:
            await self.session.renew(self.app.fresh_opening())
            return True
        return not handle.is_one_shot and not (await self.session.open(handle.reopening()))["joined"]

    async def do_help(self, _: str) -> str:
        """List the commands and the keys."""
        rows = []
        for name, doc in sorted((self.session.commands | DESCRIPTIONS).items()):
            if ":" not in name:
                rows.append(f"/{name:<11} " + f"\n{'':13}".join(textwrap.wrap(doc, 64)))
        return "\n".join((*rows, "", _KEYS))

    async def do_quit(self, _: str) -> None:
        """Leave. The session runs on."""
        self.app.leave()

    async def do_new(self, _: str) -> None:
        """Start a new session. This one runs on."""
        await self.session.open(self.app.fresh_opening())

    async def do_resume(self, name: str) -> None:
        """Go to another session, by its id or name, or in the Agents View."""
        if name:
            await self.session.open(self.app.fresh_opening(with_choices=False) | {"resume": name}, join=True)
        else:
            await self.app.choose_session()

    async def do_copy(self, _: str) -> None:
        """Copy the latest answer."""
        answers = [block.text for block in self.session.model.blocks if isinstance(block, Answer)]
        if not answers:
            raise UsageError("There is no answer to copy yet.")
        self.copy(answers[-1])

    async def do_reload(self, _: str) -> str:
        """Read settings, keys, instructions, skills and templates again."""
        if not await self._reopen():
            raise UsageError("A session cannot reload while it is at work, has a schedule, or is unlisted.")
        return "Reloaded."

    async def do_model(self, _: str) -> str | None:
        """Choose a model, or name one: provider/id[:thinking]."""
        name = await dialogs.model(self.app, self.session)
        return await self._call(set_model(name)) if name else None

    async def do_tree(self, _: str) -> str | None:
        """Browse every message and cell; rewind to one, or fork."""
        handle = await self.session.ensure_loaded()
        chosen = await self.app.ask(Tree(handle, await handle.command(tree_nodes())))
        return await self._call(chosen) if chosen else None

    async def do_login(self, provider: str) -> str | None:
        """Store a provider's key, or sign in."""
        done = await dialogs.login(self.app, provider)
        return done and await self._apply_change(done.report)

    async def do_logout(self, provider: str) -> str | None:
        """Forget a stored key."""
        return await self._apply_change(await dialogs.logout(self.app, provider))

    async def do_settings(self, _: str) -> str | None:
        """Show and change your settings."""
        return await self._apply_change(await dialogs.setting(self.app))

    async def _apply_change(self, report: str | None) -> str | None:
        """Reopen the session after a change of keys or settings, and add to the `report` if that fails."""
        try:
            if report and not await self._reopen():
                return f"{report} It applies here after /reload, once the session is at rest."
        except UsageError as error:
            return f"{report} {error}"
        return report


DESCRIPTIONS = {
    name.removeprefix("do_"): method.__doc__
    for name, method in vars(SlashCommands).items()
    if name.startswith("do_")
}

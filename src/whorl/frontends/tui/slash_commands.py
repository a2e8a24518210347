"""Slash commands. A few are the interface's own, and the rest are the session's."""

import inspect
import textwrap
from collections.abc import Awaitable, Callable

from whorl.client.session_handle import printed
from whorl.core.errors import UsageError
from whorl.core.stubs import Request
from whorl.features.conversation.stubs import set_model, tree_nodes
from whorl.frontends.tui.blocks.event import Output
from whorl.frontends.tui.blocks.message import Answer
from whorl.frontends.tui.interfaces import ConversationView
from whorl.frontends.tui.screens.tree import Tree

Handler = Callable[[ConversationView, str], Awaitable[str | None]]

_OWN: dict[str, Handler] = {}
_ONLY_WHEN_BARE = ("model", "tree")
"""With an argument, these are the session's."""
_KEYS = """\
Enter        send; while it works, steer    Alt+Enter   queue a follow-up
Ctrl+J, \\    new line                       Ctrl+G      write in $EDITOR
Esc, Ctrl+C  interrupt                      ↑           queue, then history
PgUp, PgDn   scroll                         Ctrl+O      unfold all; click one
←            the Agents View                drag        copy
@file        attach                         !cmd        shell; !! hides it"""


def described() -> dict[str, str]:
    return {name: inspect.getdoc(handler) or "" for name, handler in _OWN.items()}


async def run(view: ConversationView, text: str) -> bool:
    """False if it is a message after all, as one that starts with a path is."""
    name, *rest = text[1:].split(None, 1) or [""]
    session, argument = view.session, "".join(rest).strip()
    if (handler := _OWN.get("quit" if name == "exit" else name)) and not (
        argument and name in _ONLY_WHEN_BARE
    ):
        output = await handler(view, argument)
    else:
        await session.ready()
        parsed = await session.handle.parse(text)
        if parsed is None:
            return False
        output = await call(view, parsed)
    if output:
        session.add(Output(text, output))
    return True


async def call(view: ConversationView, command: Request[object]) -> str | None:
    """One of the session's. Returns what to show."""
    with view.waiting_for("waiting for the command"):
        result = await view.session.command(command)
    match result:
        case {"moved_to": log}:
            await view.session.open(view.session.handle.reopening(log))
        case {"started": _}:
            return None
    return None if command.name in view.session.shown_outputs else printed(result)


async def reopen(view: ConversationView) -> bool:
    """So that it reads settings, keys and files again. False if it is at work, and stays as it is."""
    await view.session.ready()
    handle = view.session.handle
    if view.session.is_unused:
        await view.session.renew(view.whorl.fresh_opening())
        return True
    if handle.opening and handle.opening["one_shot"]:
        return False
    return not (await view.session.open(handle.reopening()))["joined"]


def _own(handler: Handler) -> Handler:
    _OWN[handler.__name__.strip("_")] = handler
    return handler


@_own
async def _help(view: ConversationView, _: str) -> str:
    """List the commands and the keys."""
    commands = {name: doc for name, doc in (view.session.commands | described()).items() if ":" not in name}
    return "\n".join((*(_help_row(*each) for each in sorted(commands.items())), "", _KEYS))


def _help_row(name: str, doc: str) -> str:
    return f"/{name:<11} " + f"\n{'':13}".join(textwrap.wrap(doc, 64))


@_own
async def _quit(view: ConversationView, _: str) -> None:
    """Leave. The session runs on."""
    view.whorl.leave()


@_own
async def _new(view: ConversationView, _: str) -> None:
    """Start a new session. This one runs on."""
    await view.session.open(view.whorl.fresh_opening())


@_own
async def _resume(view: ConversationView, name: str) -> None:
    """Go to another session, by its id or name, or in the Agents View."""
    if name:
        await view.session.open(view.whorl.fresh_opening(with_choices=False) | {"resume": name}, join=True)
    else:
        await view.whorl.choose_session()


@_own
async def _copy(view: ConversationView, _: str) -> None:
    """Copy the latest answer."""
    if not (answers := [each.text for each in view.session.model.blocks if isinstance(each, Answer)]):
        raise UsageError("There is no answer to copy yet.")
    view.copy(answers[-1])


@_own
async def _reload(view: ConversationView, _: str) -> str:
    """Read settings, keys, instructions, skills and templates again."""
    if not await reopen(view):
        raise UsageError("A session cannot reload while it is at work, has a schedule, or is unlisted.")
    return "Reloaded."


@_own
async def _model(view: ConversationView, _: str) -> str | None:
    """Choose a model, or name one: provider/id[:thinking]."""
    from whorl.frontends.tui import dialogs

    name = await dialogs.model(view)
    return await call(view, set_model(name)) if name else None


@_own
async def _tree(view: ConversationView, _: str) -> str | None:
    """Browse every message and cell; go back to one, or fork."""
    await view.session.ready()
    handle = view.session.handle
    chosen = await view.whorl.ask(Tree(handle, await handle.command(tree_nodes())))
    return await call(view, chosen) if chosen else None


@_own
async def _login(view: ConversationView, provider: str) -> str | None:
    """Store a provider's key, or sign in."""
    from whorl.frontends.tui import dialogs

    done = await dialogs.login(view.whorl, provider)
    return done and done[1] + await _taken_up(view)


@_own
async def _logout(view: ConversationView, provider: str) -> str | None:
    """Forget a stored key."""
    from whorl.frontends.tui import dialogs

    said = await dialogs.logout(view.whorl, provider)
    return said and said + await _taken_up(view)


@_own
async def _settings(view: ConversationView, _: str) -> str | None:
    """Show and change your settings."""
    from whorl.frontends.tui import dialogs

    said = await dialogs.setting(view.whorl)
    return said and said + await _taken_up(view)


async def _taken_up(view: ConversationView) -> str:
    try:
        return "" if await reopen(view) else " It applies here after /reload, once the session is at rest."
    except UsageError as error:
        return f" {error}"

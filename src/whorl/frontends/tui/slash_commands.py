"""Slash commands. A few are the interface's own, and the rest are the session's."""

import textwrap
from collections.abc import Awaitable, Callable

from whorl.client.session_handle import printed
from whorl.core.errors import UsageError
from whorl.core.stubs import Request
from whorl.features.conversation.stubs import set_model, tree_nodes
from whorl.frontends.tui.blocks.event import CommandOutput
from whorl.frontends.tui.blocks.message import Answer
from whorl.frontends.tui.interfaces import ConversationView
from whorl.frontends.tui.screens.tree import Tree

Handler = Callable[[ConversationView, str], Awaitable[str | None]]

DESCRIPTIONS: dict[str, str] = {}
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


async def run(view: ConversationView, text: str) -> bool:
    """Run a slash command. Return False if it is a message after all, as one that starts with a path is."""
    name, *rest = text[1:].split(None, 1) or [""]
    argument = "".join(rest).strip()
    handler = _OWN.get("quit" if name == "exit" else name)
    if handler and not (argument and name in _ONLY_WHEN_BARE):
        output = await handler(view, argument)
    else:
        handle = await view.session.ensure_loaded()
        parsed = await handle.parse(text)
        if parsed is None:
            return False
        output = await _call(view, parsed)
    if output:
        view.session.add(CommandOutput(text, output))
    return True


async def _call(view: ConversationView, command: Request[object]) -> str | None:
    """Run one of the session's commands, and return what to show."""
    with view.waiting_for("the command"):
        result = await view.session.command(command)
    match result:
        case {"moved_to": log}:
            await view.session.open(view.session.handle.reopening(log))
        case {"started": _}:
            return None
    return None if command.name in view.session.shown_outputs else printed(result)


async def _reopen(view: ConversationView) -> bool:
    """Have the session read settings, keys and files again. Return False if it has to stay as it is."""
    handle = await view.session.ensure_loaded()
    if view.session.is_unused:
        await view.session.renew(view.whorl.fresh_opening())
        return True
    return not handle.is_one_shot and not (await view.session.open(handle.reopening()))["joined"]


def _own(handler: Handler) -> Handler:
    """Make a function one of the interface's commands. Its docstring is what `/help` shows."""
    name = handler.__name__.strip("_")
    _OWN[name] = handler
    DESCRIPTIONS[name] = handler.__doc__ or ""
    return handler


@_own
async def _help(view: ConversationView, _: str) -> str:
    """List the commands and the keys."""
    rows = []
    for name, doc in sorted((view.session.commands | DESCRIPTIONS).items()):
        if ":" not in name:
            rows.append(f"/{name:<11} " + f"\n{'':13}".join(textwrap.wrap(doc, 64)))
    return "\n".join((*rows, "", _KEYS))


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
    answers = [block.text for block in view.session.model.blocks if isinstance(block, Answer)]
    if not answers:
        raise UsageError("There is no answer to copy yet.")
    view.copy(answers[-1])


@_own
async def _reload(view: ConversationView, _: str) -> str:
    """Read settings, keys, instructions, skills and templates again."""
    if not await _reopen(view):
        raise UsageError("A session cannot reload while it is at work, has a schedule, or is unlisted.")
    return "Reloaded."


@_own
async def _model(view: ConversationView, _: str) -> str | None:
    """Choose a model, or name one: provider/id[:thinking]."""
    from whorl.frontends.tui import dialogs

    name = await dialogs.model(view)
    return await _call(view, set_model(name)) if name else None


@_own
async def _tree(view: ConversationView, _: str) -> str | None:
    """Browse every message and cell; go back to one, or fork."""
    handle = await view.session.ensure_loaded()
    chosen = await view.whorl.ask(Tree(handle, await handle.command(tree_nodes())))
    return await _call(view, chosen) if chosen else None


@_own
async def _login(view: ConversationView, provider: str) -> str | None:
    """Store a provider's key, or sign in."""
    from whorl.frontends.tui import dialogs

    done = await dialogs.login(view.whorl, provider)
    return done and await _apply_change(view, done.report)


@_own
async def _logout(view: ConversationView, provider: str) -> str | None:
    """Forget a stored key."""
    from whorl.frontends.tui import dialogs

    return await _apply_change(view, await dialogs.logout(view.whorl, provider))


@_own
async def _settings(view: ConversationView, _: str) -> str | None:
    """Show and change your settings."""
    from whorl.frontends.tui import dialogs

    return await _apply_change(view, await dialogs.setting(view.whorl))


async def _apply_change(view: ConversationView, report: str | None) -> str | None:
    """Reopen the session after a change of keys or settings, and add to the `report` if that fails."""
    try:
        if report and not await _reopen(view):
            return f"{report} It applies here after /reload, once the session is at rest."
    except UsageError as error:
        return f"{report} {error}"
    return report

"""The dialogs for models, keys, settings and trust."""

import asyncio
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from whorl.core import browser, settings, trust
from whorl.core.errors import UsageError, WhorlError
from whorl.core.stubs import Json
from whorl.core.text import short_path
from whorl.features.conversation.stubs import search_models
from whorl.frontends.tui.drawing import short_number
from whorl.frontends.tui.interfaces import Application
from whorl.frontends.tui.rows import text_row
from whorl.frontends.tui.screens.picker import Picker
from whorl.frontends.tui.screens.question import Question
from whorl.frontends.tui.shown_session import ShownSession

_EMBEDDED = "local/default"


class Login(NamedTuple):
    provider: str
    report: str


async def model(app: Application, session: ShownSession) -> Any:
    """Return the name of the model that the user picks, or None."""
    handle = await session.ensure_loaded()
    offers = [offer for offer in await handle.ask(search_models()) if offer["ready"]]
    rows = [text_row(offer["name"], offer["name"], _describe(offer), column=36) for offer in offers]
    rows.append(text_row(_EMBEDDED, _EMBEDDED, "a small model on this machine", column=36))
    current = session.facts.get("model")
    picker = Picker("Model", rows, "Those with a key. /login adds more.", current, takes_text=True)
    return await app.ask(picker)


async def login(app: Application, name: str = "") -> Login | None:
    """Store a key for a provider, or sign in to it. Return None if the user gives up."""
    from whorl.models.credentials.accounts import Accounts  # slow: it loads the HTTP client

    accounts = Accounts(app.home, os.environ)
    if not name:
        rows = []
        for account in await asyncio.to_thread(accounts.all):
            note = f"has a key, from {short_path(account.key_from)}" if account.key_from else account.name
            rows.append(text_row(account.provider, account.provider, note, column=18))
        name = await app.ask(Picker("Log in", rows))
        if not name:
            return None
    account = accounts.of(name)
    detail = "Paste a key, or a !command that prints one."
    if account.browser_sign_in:
        detail += " Enter alone signs in with a browser."
    key = problem = ""
    while True:
        if account.takes_key:
            key = await app.ask(Question(f"Key for {account.name}", detail, is_secret=True, problem=problem))
        if key is None:
            return None
        try:
            if key or not account.browser_sign_in:
                return Login(name, await accounts.store(name, key))
            return Login(name, await accounts.sign_in(name, lambda url: _open_browser(app, url)))
        except UsageError as error:
            if not account.takes_key:
                raise
            problem = str(error)


async def logout(app: Application, name: str) -> str | None:
    from whorl.models.credentials.accounts import Accounts  # slow: it loads the HTTP client

    accounts = Accounts(app.home, os.environ)
    if not (name or accounts.stored()):
        raise UsageError("No key is stored.")
    rows = [text_row(provider, provider) for provider in accounts.stored()]
    name = name or await app.ask(Picker("Log out", rows))
    return await accounts.forget(name) if name else None


async def setting(app: Application) -> str | None:
    """Let the user change one setting, and return what to tell them."""
    own = settings.read(app.home.settings)
    values = msgspec.to_builtins(msgspec.convert(own, settings.Settings, strict=False))
    shown = {key: settings.shown(key, value) for key, value in values.items()}
    rows = [text_row(key, key, f"{text}  (yours)" if key in own else text, 28) for key, text in shown.items()]
    key = await app.ask(Picker("Settings", rows, short_path(str(app.home.settings))))
    if not key:
        return None
    if key == "notify":
        return "These URLs are credentials. Change them in a shell, with `whorl notify add` and `remove`."
    if isinstance(values[key], bool):
        return _save(app, key, not values[key])
    text = shown[key]
    problem = ""
    while True:
        text = await app.ask(Question(key, "A JSON value, or a bare word.", text, problem=problem))
        if text is None:
            return None
        try:
            value = json.loads(text)
        except ValueError:
            value = text
        try:
            return _save(app, key, value)
        except UsageError as error:
            problem = str(error)


async def first_model(app: Application, problem: str) -> dict[str, str] | None:
    """Welcome a user who has no model. Return their choice as part of an opening, or None if they leave."""
    rows = [
        text_row("provider", "Connect a provider", "with a key, or by signing in", 24),
        text_row("embedded", "Use the embedded model", "a download of a few GB; for small tasks only", 24),
    ]
    detail = problem or "It needs a model to work with."
    while choice := await app.ask(Picker("Welcome to Whorl", rows, detail, has_filter=False)):
        if choice == "embedded":
            settings.save(app.home, "defaultModel", _EMBEDDED)
            return {"model": _EMBEDDED}
        try:
            if done := await login(app):
                return {"provider": done.provider}
        except WhorlError as error:
            detail = str(error)
    return None


async def trust_project(app: Application, root: Path) -> None:
    """Ask whether to trust a project, if it wants something that needs trust."""
    wanted = settings.asked_for(app.home, root)
    if not wanted or trust.is_trusted(app.home, root, wanted):
        return
    listing = "\n".join(f"  {key}: {settings.shown(key, value)}" for key, value in wanted.items())
    place = short_path(str(root))
    detail = f"{place} asks for this, which can run programs or loosen your limits:\n\n{listing}"
    rows = [text_row("no", "Go on without it"), text_row("yes", "Trust this project")]
    if await app.ask(Picker("Trust this project?", rows, detail, has_filter=False)) == "yes":
        trust.record(app.home, root, wanted)


def _save(app: Application, key: str, value: object) -> str:
    settings.save(app.home, key, value)
    return f"{key} is now {settings.shown(key, value)}."


async def _open_browser(app: Application, url: str) -> str | None:
    app.copy(url)
    browser.show(url)
    detail = f"This is on your clipboard. If the browser is elsewhere, paste its last address.\n\n{url}"
    pasted = await app.ask(Question("Sign in with your browser", detail))
    if pasted is None:
        raise WhorlError("The sign-in was cancelled.")
    return str(pasted)


def _describe(offer: Json) -> str:
    facts = [short_number(offer["contextWindow"])] if offer["contextWindow"] else []
    if price := offer["price"]:
        facts.append(f"${price['input']:g} in, ${price['output']:g} out")
    return "  ".join(facts)

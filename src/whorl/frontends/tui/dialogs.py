"""The questions that the interface asks: of models, keys, settings and trust."""

import asyncio
import json
import os
from pathlib import Path
from typing import Any

import msgspec

from whorl.core import browser, settings, trust
from whorl.core.errors import UsageError, WhorlError
from whorl.core.home import project_root
from whorl.core.text import short_path
from whorl.features.conversation.stubs import search_models
from whorl.frontends.tui import drawing
from whorl.frontends.tui.interfaces import Application, ConversationView
from whorl.frontends.tui.rows import simple
from whorl.frontends.tui.screens.picker import Picker
from whorl.frontends.tui.screens.question import Question
from whorl.models.credentials.accounts import Accounts

_EMBEDDED = "local/default"


async def model(view: ConversationView) -> str | None:
    """Return the name of the model that the user picks."""
    await view.session.ready()
    offers = await view.session.handle.ask(search_models())
    rows = [
        simple(each["name"], each["name"], _describe(each), column=36) for each in offers if each["ready"]
    ]
    rows.append(simple(_EMBEDDED, _EMBEDDED, "a small model on this machine", column=36))
    picker = Picker(
        "Model",
        rows,
        "Those with a key. /login adds more.",
        view.session.facts.get("model"),
        takes_text=True,
    )
    name: str | None = await view.whorl.ask(picker)
    return name


async def login(app: Application, name: str = "") -> tuple[str, str] | None:
    """The provider, and what to tell the user."""
    accounts = Accounts(app.home, os.environ)
    if not name:
        listed = await asyncio.to_thread(accounts.all)
        notes = (
            f"has a key, from {short_path(each.key_from)}" if each.key_from else each.name for each in listed
        )
        rows = [
            simple(each.provider, each.provider, note, column=18)
            for each, note in zip(listed, notes, strict=True)
        ]
        if not (name := await app.ask(Picker("Log in", rows))):
            return None
    account, problem = accounts.of(name), ""
    while True:
        detail = (
            "Paste a key, or a !command that prints one."
            + " Enter alone signs in with a browser." * account.browser_sign_in
        )
        key = (
            await app.ask(Question(f"Key for {account.name}", detail, is_secret=True, problem=problem))
            if account.takes_key
            else ""
        )
        if key is None:
            return None
        try:
            if key or not account.browser_sign_in:
                return name, await accounts.store(name, key)
            return name, await accounts.sign_in(name, lambda url: _visit(app, url))
        except UsageError as error:
            if not account.takes_key:
                raise
            problem = str(error)


async def logout(app: Application, name: str) -> str | None:
    accounts = Accounts(app.home, os.environ)
    if not (name or accounts.stored()):
        raise UsageError("No key is stored.")
    name = name or await app.ask(Picker("Log out", [simple(each, each) for each in accounts.stored()]))
    return await accounts.forget(name) if name else None


async def setting(app: Application) -> str | None:
    own = settings.read(app.home.settings)
    values = msgspec.to_builtins(msgspec.convert(own, settings.Settings, strict=False))
    shown = {key: json.dumps(value, ensure_ascii=False) for key, value in values.items()}
    rows = [simple(key, key, text + "  (yours)" * (key in own), column=28) for key, text in shown.items()]
    if not (key := await app.ask(Picker("Settings", rows, short_path(str(app.home.settings))))):
        return None
    value: Any = not values[key]
    problem = ""
    while True:
        if not isinstance(values[key], bool):
            if (
                text := await app.ask(
                    Question(key, "A JSON value, or a bare word.", shown[key], problem=problem)
                )
            ) is None:
                return None
            shown[key] = text
            try:
                value = json.loads(text)
            except ValueError:
                value = text
        try:
            settings.save(app.home, key, value)
        except UsageError as error:
            if isinstance(values[key], bool):
                raise
            problem = str(error)
        else:
            return f"{key} is now {json.dumps(value, ensure_ascii=False)}."


async def first_model(app: Application, problem: str = "") -> dict[str, str] | None:
    """The opening's part that names the choice, or None if the user would rather leave."""
    rows = [
        simple("provider", "Connect a provider", "with a key, or by signing in", column=24),
        simple(
            "embedded", "Use the embedded model", "a download of a few GB; for small tasks only", column=24
        ),
    ]
    while choice := await app.ask(
        Picker("Welcome to Whorl", rows, problem or "It needs a model to work with.", has_filter=False)
    ):
        if choice == "embedded":
            settings.save(app.home, "defaultModel", _EMBEDDED)
            return {"model": _EMBEDDED}
        try:
            if done := await login(app):
                return {"provider": done[0]}
        except WhorlError as error:
            problem = str(error)
    return None


async def trust_project(app: Application, cwd: str) -> None:
    """It asks only if the project wants something that needs it."""
    root = project_root(Path(cwd))
    if not (wanted := settings.asked_for(app.home, root)) or trust.is_trusted(app.home, root, wanted):
        return
    listing = "\n".join(f"  {key}: {json.dumps(value, ensure_ascii=False)}" for key, value in wanted.items())
    place = short_path(str(root))
    detail = f"{place} asks for this, which can run programs or loosen your limits:\n\n{listing}"
    rows = [simple("no", "Go on without it"), simple("yes", "Trust this project")]
    if await app.ask(Picker("Trust this project?", rows, detail, has_filter=False)) == "yes":
        trust.record(app.home, root, wanted)


async def _visit(app: Application, url: str) -> str | None:
    app.copy(url)
    browser.show(url)
    detail = f"This is on your clipboard. If the browser is elsewhere, paste its last address.\n\n{url}"
    if (pasted := await app.ask(Question("Sign in with your browser", detail))) is None:
        raise WhorlError("The sign-in was cancelled.")
    return str(pasted)


def _describe(offer: dict[str, Any]) -> str:
    window, price = offer["contextWindow"], offer["price"]
    facts = (window and drawing.amount(window), price and f"${price['input']:g} in, ${price['output']:g} out")
    return "  ".join(filter(None, facts))

"""Logging in and out, for any front end. Nothing here prints or prompts."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

from msgspec import Struct

from whorl.core.errors import UsageError, WhorlError, suggest
from whorl.core.home import Home
from whorl.models.credentials import chatgpt, openrouter
from whorl.models.credentials.browser import Visit
from whorl.models.credentials.keyring import Keyring, bound_address
from whorl.models.credentials.store import Grant, Logins, Stored, StoredKey, editing
from whorl.models.credentials.values import Values, checked
from whorl.models.provider_errors import ProviderFault
from whorl.models.providers import Provider, Providers
from whorl.models.transport import Transport
from whorl.models.variables import first_set


class Account(Struct, frozen=True, rename="camel"):
    """How a provider can be logged in to, and where its key now comes from."""

    provider: str
    name: str
    key_from: str | None
    """A file, or the variable that holds the key."""
    variable: str | None
    takes_key: bool
    browser_sign_in: bool
    note: str


@dataclass(repr=False)
class Accounts:
    """A home's logins. The methods that change one return what to tell the user."""

    _home: Home
    _env: Mapping[str, str]

    def all(self) -> list[Account]:
        providers = Providers(self._home.models, self._env)
        keys = Keyring(self._home, self._env, providers, Transport())
        return [_account(provider, keys) for provider in providers.values()]

    def of(self, name: str) -> Account:
        provider = self._provider(name)
        return next(account for account in self.all() if account.provider == provider.name)

    def stored(self) -> list[str]:
        return Logins(self._home.auth).names

    async def store(self, name: str, written: str) -> str:
        """Store a key, `$VARIABLE` or `!command`, after checking that it gives a key."""
        provider = self._provider(name)
        written = written.strip()
        if provider.preset.sign_in == "chatgpt":
            raise UsageError(f"{name} takes no key. Sign in with `whorl login {name} --browser`.")
        if len(written) > 1 and written[0] == written[-1] and written[0] in "\"'":
            written = written[1:-1].strip()
        if not written:
            raise UsageError("No key was given, so nothing was stored.")
        self._home.create()
        key = await Values(self._env, self._home.path, set()).resolve(written, f"the key for {name}")
        if len(key.split()) > 1:
            raise UsageError("A key has no spaces. Give it alone, with nothing before or after it.")
        return await self._put(provider, StoredKey(written, bound_address(provider)))

    async def sign_in(self, name: str, visit: Visit) -> str:
        """Sign in through the browser, and store the result."""
        provider = self._provider(name)
        entry = Logins(self._home.auth).entries.get(name)
        if not provider.preset.sign_in:
            raise UsageError(_note(provider))
        self._home.create()
        async with _sign_in_transport() as transport:
            if provider.preset.sign_in == "openrouter":
                key = await openrouter.sign_in(provider.url, visit, self._env, transport)
                entry = StoredKey(checked(key, "OpenRouter's key"), bound_address(provider))
            else:
                earlier = entry if isinstance(entry, Grant) else None
                entry = await chatgpt.sign_in(earlier, visit, self._home, self._env, transport)
        return await self._put(provider, entry)

    async def forget(self, name: str) -> str:
        """Remove what is stored for a provider, and revoke it if it is a ChatGPT sign-in."""
        self._home.create()
        async with editing(self._home.auth) as logins:
            if name not in logins.names:
                hint = suggest(name, logins.names)
                raise UsageError(f"Nothing is stored for {name!r}.{hint}{self._remaining_key(name)}")
            entry = logins.entries.get(name)
            await logins.put(name, None)
        report = f"Logged out of {name}.{self._remaining_key(name)}"
        if isinstance(entry, Grant):
            try:
                async with _sign_in_transport() as transport:
                    await chatgpt.revoke(entry, self._env, transport)
            except WhorlError:
                report += " OpenAI could not be told, so disconnect Whorl in ChatGPT's settings."
        return report

    def _provider(self, name: str) -> Provider:
        providers = Providers(self._home.models, self._env)
        if name == "local" and name not in providers:
            raise UsageError("The local model needs no key.")
        if name in ("version", "$schema"):
            raise UsageError(f"auth.json cannot hold a provider named {name}. Rename it in models.json.")
        return providers[name]

    async def _put(self, provider: Provider, entry: Stored) -> str:
        async with editing(self._home.auth) as logins:
            await logins.put(provider.name, entry)
        address = f", at {entry.base_url} only" if isinstance(entry, StoredKey) and entry.base_url else ""
        variable = first_set(provider.preset.key_variables, self._env)
        other = "the apiKey in models.json" if provider.config.api_key else variable
        replaced = f" This takes the place of {other}." if other else ""
        return f"Logged in to {provider.name}{address}.{replaced}"

    def _remaining_key(self, name: str) -> str:
        with contextlib.suppress(UsageError):  # A broken models.json must not stand in the way of a logout.
            if place := self.of(name).key_from:
                return f" There is still a key for it in {place}."
        return ""


@contextlib.asynccontextmanager
async def _sign_in_transport() -> AsyncIterator[Transport]:
    transport = Transport()
    try:
        yield transport
    except ProviderFault as error:
        status = error.fault.status
        cause = f"The provider answered HTTP {status}. Try again." if status else error.fault.message
        raise WhorlError(f"The sign-in failed. {cause}") from None
    finally:
        await transport.close()


def _account(provider: Provider, keys: Keyring) -> Account:
    preset = provider.preset
    source = keys.source(provider) if keys.is_ready(provider) else None
    return Account(
        provider=provider.name,
        name=provider.config.name or preset.name or provider.name,
        key_from=source.origin if source else None,
        variable=next(iter(preset.key_variables), None),
        takes_key=preset.sign_in != "chatgpt",
        browser_sign_in=preset.sign_in is not None,
        note=_note(provider),
    )


def _note(provider: Provider) -> str:
    preset = provider.preset
    if preset.self_hosted:
        return f"{preset.name} needs a key only if you have set one up for your server."
    if preset.sign_in or preset.cloud:
        return preset.note
    title = preset.name or provider.name
    lack = f"Whorl knows of no browser sign-in that {title} offers to other apps, so use a key."
    return f"{lack} {preset.note}".strip()

"""Finding each provider's key for one session, and knowing every key that the session could meet."""

import contextlib
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from whorl.core import files
from whorl.core.errors import MissingKey, UsageError
from whorl.core.home import Home
from whorl.core.secrets.values import is_secret_header
from whorl.models import network
from whorl.models.clouds import access as clouds
from whorl.models.clouds.calls import address
from whorl.models.clouds.sign_in import SECRET_VARIABLES, SignIns
from whorl.models.credentials import chatgpt
from whorl.models.credentials.store import Grant, Logins, StoredKey
from whorl.models.credentials.values import Values, checked
from whorl.models.providers import Provider, Providers
from whorl.models.spec import Access, Cloud
from whorl.models.transport import Transport
from whorl.models.variables import first_set


class Source(Struct, frozen=True):
    """Where a provider's key is given, and how it is written there."""

    place: Literal["--api-key", "auth.json", "models.json", "environment"]
    written: str | Grant

    def __repr__(self) -> str:
        return f"Source({self.place!r})"

    @property
    def origin(self) -> str:
        """The flag, file or variable that gives the key."""
        return str(self.written) if self.place == "environment" else self.place


class Keyring:
    """A session's keys. `secrets` has all that it has met, and `variables` the names that may hold one."""

    def __init__(
        self, home: Home, env: Mapping[str, str], providers: Providers, transport: Transport
    ) -> None:
        self._home = home
        self._env = env
        self._transport = transport
        self.secrets = network.passwords(env, *(provider.written_url for provider in providers.values()))
        self.variables: set[str] = set()
        self._values = Values(env, home.path, self.secrets)
        self._sign_ins = SignIns(env, home.path, self.secrets)
        self._given: dict[str, str] = {}
        self._refused: str | None = None
        for provider in providers.values():
            self.variables.update(provider.preset.key_variables)
            for name in env.keys() & provider.preset.key_variables:
                self._values.keep_secret(env[name])
            if provider.config.api_key:
                self._record_secrets(provider.config.api_key)
            for header, written in provider.config.all_headers:
                if is_secret_header(header):
                    self._record_secrets(written)
            for header, value in provider.custom_headers.items():
                if is_secret_header(header):
                    self._values.keep_secret(value)
        self._version, self._logins = self._read()

    @property
    def stored(self) -> list[str]:
        """The providers that `auth.json` has something for."""
        return list(self._stored().entries)

    def give(self, provider: Provider, key: str) -> None:
        """Use a key from the command line, for this provider alone."""
        key = key.strip()
        if not key:
            raise MissingKey("--api-key is empty.")
        self._given[provider.name] = key
        if not key.startswith("!"):
            self._values.keep_secret(key)

    def source(self, provider: Provider) -> Source | None:
        """Return where the provider's key would come from, without running any command."""
        if provider.name in self._given:
            return Source("--api-key", self._given[provider.name])
        match self._stored().entries.get(provider.name):
            case Grant() as grant if provider.preset.sign_in == "chatgpt":
                return Source("auth.json", grant)
            case StoredKey() as stored if stored.key.strip() and _is_for(stored, provider):
                return Source("auth.json", stored.key)
        if provider.config.api_key:
            return Source("models.json", provider.config.api_key)
        gateways = ("ANTHROPIC_AUTH_TOKEN",) if provider.skips_sign_in else ()
        variable = first_set((*provider.preset.key_variables, *gateways), self._env)
        return Source("environment", variable) if variable else None

    def is_ready(self, provider: Provider) -> bool:
        """Whether it has a key or needs none, as far as can be told without running anything."""
        source = self.source(provider)
        if source is None:
            return provider.is_switched_on or not _needs_key(provider)
        return isinstance(source.written, Grant) or not self._values.missing_variable(source.written)

    async def access(
        self, provider: Provider, model_id: str, refused: Access | None = None, renew: bool = True
    ) -> Access:
        """Return the key and headers for a call, fetching again what the provider has just `refused`.

        Raises `MissingKey`. With `renew` it may also call a sign-in service, and raise `ProviderFault`.
        """
        if refused:
            self._refused = refused.key
            self._values.forget(refused.sent)
            self._sign_ins.forget(refused.sent)
        key = await self._key(provider, renew)
        headers = provider.custom_headers
        for header, written in provider.headers(model_id).items():
            role = f"the header {header} for {provider.name}"
            headers[header] = await self._values.resolve(written, role, is_secret_header(header))
        if key and network.public(provider.url) != provider.url:
            raise UsageError(f"{provider.name} has both a key and a user in its address. Keep one.")
        source = self.source(provider)
        is_bearer = bool(source and source.origin in provider.preset.bearer_variables)
        access = Access(key, headers, network.route(provider.url, self._env), is_bearer)
        if cloud := provider.preset.cloud:
            return await self._in_cloud(access, cloud, provider, model_id, renew)
        return access

    async def _in_cloud(
        self, access: Access, name: Cloud, provider: Provider, model_id: str, renew: bool
    ) -> Access:
        """Add the region and the project, and the cloud's own credentials unless there is a key."""
        signs_in = not access.key and _needs_key(provider)
        cloud = clouds.check(name, provider, model_id, signs_in)
        if signs_in:
            self.variables.update(SECRET_VARIABLES[clouds.LIBRARIES[name]])
        if not renew:
            return access
        cloud = await clouds.complete(cloud, provider.url, self._sign_ins, signs_in)
        if cloud.credentials and not cloud.credentials.secret:  # a secret signs, and is never sent
            access = replace(access, key=cloud.credentials.token, is_bearer=True)
        return replace(access, cloud=cloud, route=network.route(address(provider.url, cloud), self._env))

    async def _key(self, provider: Provider, renew: bool) -> str | None:
        role = f"the key for {provider.name}"
        match self.source(provider):
            case Source(written=Grant() as grant):
                if renew and (chatgpt.is_due(grant) or grant.access == self._refused):
                    grant = await chatgpt.renew(grant, provider.name, self._home, self._env, self._transport)
                    self.secrets.update((grant.access, grant.refresh))
                return grant.access
            case Source("--api-key", str(key)) if not key.startswith("!"):
                return checked(key, role)
            case Source(written=str(written)):
                return await self._values.resolve(written, role)
        if provider.preset.cloud or not _needs_key(provider):
            return None
        if shared := first_set(provider.preset.shared_variables, self._env):
            return await self._values.resolve(shared, role)
        raise MissingKey(self._how_to_get(provider))

    def _how_to_get(self, provider: Provider) -> str:
        name = provider.name
        variables = provider.preset.key_variables or provider.preset.shared_variables
        login = f"`whorl login {name}`"
        fix = f"Set {variables[0]}, or run {login}." if variables else f"Run {login}."
        stored = self._logins.entries.get(name)
        if isinstance(stored, StoredKey) and not _is_for(stored, provider):
            moved = f", where {provider.url_variable} points" if provider.url_variable else ""
            return f"The stored key for {name} is not for {network.public(provider.url)}{moved}. {fix}"
        return f"There is no key for {name}. {fix}"

    def _record_secrets(self, written: str) -> None:
        self._values.note(written)
        self.variables.update(self._values.variables(written))

    def _stored(self) -> Logins:
        """Return `auth.json` as it is now. While an edit leaves it broken, the old keys are used."""
        if files.version(self._home.auth) != self._version:
            with contextlib.suppress(UsageError):
                self._version, self._logins = self._read()
        return self._logins

    def _read(self) -> tuple[object, Logins]:
        version = files.version(self._home.auth)
        logins = Logins(self._home.auth)
        for token in logins.tokens():
            self._values.keep_secret(token)
        for entry in logins.entries.values():
            if isinstance(entry, StoredKey):
                self._record_secrets(entry.key)
        return version, logins


def bound_address(provider: Provider) -> str | None:
    """Return the only address that a key stored now may be sent to, or None for the provider's own.

    A variable such as OPENAI_BASE_URL may have been set for another program, with a key of its own. So a
    stored key follows it only if it was set at the login.
    """
    return network.public(provider.url) if provider.url_variable and provider.is_moved else None


def _is_for(stored: StoredKey, provider: Provider) -> bool:
    try:
        if stored.base_url:
            return stored.base_url == network.public(provider.url)
        return not bound_address(provider)
    except UsageError:  # There is no address yet. Whoever calls the provider will hear of that.
        return True


def _needs_key(provider: Provider) -> bool:
    """Return whether a key is required. A gateway in a preset's place may be open, or use a header."""
    if not provider.preset.name or provider.preset.self_hosted or provider.skips_sign_in:
        return False
    in_header = any(is_secret_header(header) for header in provider.config.headers)
    is_own_server = not (provider.preset.base_url or provider.preset.cloud)
    return not (in_header or (provider.config.base_url and (is_own_server or provider.is_moved)))

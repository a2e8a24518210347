"""One session's credentials for the clouds, fetched with its own environment and renewed as they expire."""

import asyncio
import importlib.util
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from whorl.core import processes
from whorl.core.errors import MissingKey, needs_extra
from whorl.core.interpreter import python_command
from whorl.core.messages import Fault
from whorl.core.search_paths import without_projects
from whorl.core.secrets.redactor import Redactor
from whorl.core.text import clip, decode, escaped_controls
from whorl.models.clouds.libraries import Failure, Library
from whorl.models.provider_errors import ProviderFault
from whorl.models.spec import Credentials

SECRET_VARIABLES: dict[Library, tuple[str, ...]] = {
    "aws": (
        *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN"),
        *("AWS_CONTAINER_AUTHORIZATION_TOKEN", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"),
    ),
    "google": (),  # its credentials are in files, which the sandbox hides
    "azure": (
        *("AZURE_CLIENT_SECRET", "AZURE_CLIENT_CERTIFICATE_PASSWORD", "AZURE_PASSWORD"),
        *("IDENTITY_HEADER", "MSI_SECRET"),
    ),
}
"""The variables with which each library signs in. Other programs use them too."""

_MODULES = {"aws": "botocore", "google": "google.auth", "azure": "azure.identity"}
_COMMANDS = {
    "aws": "`aws login` or `aws sso login`",
    "google": "`gcloud auth application-default login`",
    "azure": "`az login`",
}
# Seconds
_LONGEST_LOOKUP = 60
_MARGIN = 300
_LIFE_WITHOUT_EXPIRY = 3600


def require(library: Library, provider: str) -> None:
    """Raise `MissingExtra` unless the library is installed."""
    try:
        is_installed = importlib.util.find_spec(_MODULES[library]) is not None
    except ModuleNotFoundError:  # not even its parent package
        is_installed = False
    if not is_installed:
        command = f'From a clone, that is `uv tool install ".[{library}]"`.'
        raise needs_extra(f"The provider {provider}", library, command)


@dataclass(repr=False)
class SignIns:
    """Fetches credentials, and adds their secrets to the set that it was given."""

    _env: Mapping[str, str]
    _cwd: Path
    _secrets: set[str]
    _found: dict[str, tuple[Credentials, float]] = field(default_factory=dict)
    """By lookup, each with the time at which to renew it."""
    _running: dict[str, asyncio.Lock] = field(default_factory=dict)

    async def credentials(self, library: Library) -> Credentials:
        """Return credentials that are still valid. Raises `MissingKey`, or `ProviderFault` in an outage."""
        return await self._cached(library, library)

    async def aws_region(self) -> str:
        """Return the region of the user's AWS profile, or "". It contacts nobody."""
        found = await self._cached("aws-region", "aws")
        return found.region

    def forget(self, refused: Collection[str | None]) -> None:
        """Drop the credentials that were refused. Calls that were refused together share a lookup."""
        for lookup, (found, _) in list(self._found.items()):
            if (found.token or found.secret) in refused:
                del self._found[lookup]

    async def _cached(self, lookup: str, library: Library) -> Credentials:
        async with self._running.setdefault(lookup, asyncio.Lock()):
            if lookup not in self._found or time.time() >= self._found[lookup][1]:
                found = await self._renewed(lookup, library)
                self._secrets.update(filter(None, (found.token, found.secret)))
                life = found.expires - time.time() if found.expires else _LIFE_WITHOUT_EXPIRY
                # A cloud's own cache may hand out a token that is already inside the margin.
                self._found[lookup] = (found, time.time() + max(life - _MARGIN, life / 2))
            return self._found[lookup][0]

    async def _renewed(self, lookup: str, library: Library) -> Credentials:
        """Return new credentials, or the old ones if that fails while they still work."""
        try:
            return await self._fetch(lookup, library)
        except (MissingKey, ProviderFault):
            old, _ = self._found.get(lookup, (None, 0))
            if old and (old.expires is None or time.time() < old.expires):
                return old
            raise

    async def _fetch(self, lookup: str, library: Library) -> Credentials:
        command = python_command("whorl.models.clouds.libraries", lookup)
        found: Credentials | Failure
        env = without_projects(self._env)
        try:
            finished = await processes.run(command, timeout=_LONGEST_LOOKUP, env=env, cwd=self._cwd)
            found = msgspec.json.decode(finished.stdout, type=Credentials | Failure)
        except TimeoutError:
            found = Failure(f"It did not finish in {_LONGEST_LOOKUP} s", is_temporary=True)
        except msgspec.DecodeError:
            found = Failure(decode(finished.stderr).strip().rpartition("\n")[2], is_temporary=False)
        if isinstance(found, Credentials):
            return found
        masked = Redactor.for_session(self._env, None, self._secrets).mask_known(found.message)
        cause = clip(escaped_controls(" ".join(masked.split())), 600).rstrip(".")
        message = f"The {library} sign-in failed: {cause}."
        if found.is_temporary:
            raise ProviderFault(Fault("unreachable", message))
        raise MissingKey(f"{message} Sign in, as with {_COMMANDS[library]}, and try again.")

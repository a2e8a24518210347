"""The child process that asks a cloud's own library for credentials.

The libraries read `os.environ`, block, and run other programs, so they never sign in inside the daemon.
"""

import contextlib
import re
import sys
from datetime import UTC
from typing import Literal

import msgspec
from msgspec import Struct

from whorl.models.spec import Credentials

Library = Literal["aws", "google", "azure"]
"""Also the name of the extra that installs it."""
_OUTAGE = (
    r"Max retries exceeded|Failed to (establish|resolve)|Unable to connect|Connection ?(Error|aborted|reset)"
    r"|timed out|temporarily.unavailable|Service Unavailable|Bad Gateway|Too Many Requests|AADSTS90033"
    r"|HTTP Error:? (429|5\d\d)"
)
"""Azure's chain of credentials, and a program that a library runs, pass on only the words of a failure."""


class Failure(Struct, frozen=True, tag=True):
    message: str
    is_temporary: bool


def main() -> None:
    """Print `Credentials` or a `Failure`, for the lookup that the argument names."""
    lookups = {"aws": _aws, "aws-region": _aws_region, "google": _google, "azure": _azure}
    found: Credentials | Failure
    try:
        with contextlib.redirect_stdout(sys.stderr):
            found = lookups[sys.argv[1]]()
    except Exception as error:
        found = Failure(str(error) or type(error).__name__, _is_temporary(error))
    sys.stdout.buffer.write(msgspec.json.encode(found))


def _aws_region() -> Credentials:
    """Read the profile's region, without looking for credentials."""
    from botocore.session import Session

    return Credentials(region=Session().get_config_variable("region") or "")


def _aws() -> Credentials:
    from botocore.exceptions import NoCredentialsError
    from botocore.session import Session

    found = Session().get_credentials()
    if found is None:
        raise NoCredentialsError
    frozen = found.get_frozen_credentials()
    expiry = getattr(found, "_expiry_time", None)  # botocore has no public name for it
    return Credentials(
        token=frozen.token or "",
        secret=frozen.secret_key,
        key_id=frozen.access_key,
        expires=expiry.timestamp() if expiry else None,
        region=_aws_region().region,
    )


def _google() -> Credentials:
    import google.auth
    from google.auth.transport.requests import Request

    found, project = google.auth.default(scopes=["https://www.googleapis.com/auth/cloud-platform"])
    found.refresh(Request())
    return Credentials(
        token=found.token or "",
        expires=found.expiry.replace(tzinfo=UTC).timestamp() if found.expiry else None,
        project=project or "",
        quota_project=found.quota_project_id or "",
    )


def _azure() -> Credentials:
    from azure.identity import DefaultAzureCredential

    found = DefaultAzureCredential().get_token("https://ai.azure.com/.default")
    return Credentials(token=found.token, expires=found.expires_on)


def _is_temporary(error: BaseException | None) -> bool:
    """Return whether a sign-in service was out of reach or busy. Each library has its own class for that."""
    outages = {"ConnectionError", "HTTPClientError", "Timeout", "ServiceRequestError", "ServiceResponseError"}
    while error:
        if getattr(error, "retryable", False) or outages & {kind.__name__ for kind in type(error).__mro__}:
            return True
        if re.search(_OUTAGE, str(error), re.IGNORECASE):
            return True
        error = error.__cause__ or error.__context__
    return False

"""Signing a request to Bedrock, and reading its binary stream, with botocore."""

import base64
import json
from collections.abc import AsyncIterator

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import ReadOnlyCredentials
from botocore.eventstream import EventStreamBuffer, EventStreamMessage, ParserError

from whorl.core.messages import Fault
from whorl.models.provider_errors import ProviderFault
from whorl.models.spec import CloudAccess

_STATUS_OF_EXCEPTION = {"validationException": 400, "throttlingException": 429}


def signature(url: str, content_type: str, body: bytes, cloud: CloudAccess) -> dict[str, str]:
    """Return the headers that sign a request."""
    found = cloud.credentials
    assert found, "only a call that has signed in is signed"
    request = AWSRequest("POST", url, {"content-type": content_type}, body)
    credentials = ReadOnlyCredentials(found.key_id, found.secret, found.token or None)
    SigV4Auth(credentials, cloud.name, cloud.region).add_auth(request)
    return {name.lower(): value for name, value in request.headers.items()}


async def server_sent_events(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Turn Bedrock's frames into the events that Anthropic's own API would have sent."""
    frames = EventStreamBuffer()
    async for chunk in chunks:
        frames.add_data(chunk)
        try:
            for frame in frames:
                if event := _event(frame):
                    yield f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()
        except (ParserError, ValueError, LookupError, TypeError):
            raise ProviderFault(Fault("incomplete", "Bedrock's stream has a malformed frame.")) from None


def _event(frame: EventStreamMessage) -> dict[str, object] | None:
    headers = frame.headers
    if headers[":message-type"] == "event":
        is_chunk = headers[":event-type"] == "chunk"
        return {**json.loads(base64.b64decode(json.loads(frame.payload)["bytes"]))} if is_chunk else None
    name = headers.get(":exception-type") or headers[":error-code"]
    message = headers.get(":error-message") or json.loads(frame.payload).get("message", "")
    error = {"type": name, "message": f"{name}: {message}", "code": _STATUS_OF_EXCEPTION.get(name, 503)}
    return {"type": "error", "error": error}

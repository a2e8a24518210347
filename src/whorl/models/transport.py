"""Sending a request to a model's server, and streaming the events of its answer."""

import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any

import msgspec

from whorl.core import jsondata
from whorl.core.messages import Fault
from whorl.models.clouds import calls
from whorl.models.http import HttpClient, Response
from whorl.models.provider_errors import ProviderFault, http_fault
from whorl.models.request import Post
from whorl.models.spec import Access
from whorl.models.sse import EventParser

Feed = Callable[[dict[str, Any]], None]


class Transport(HttpClient):
    """An HTTP client that also reads a model's event stream. All the agents of a host share one."""

    @contextlib.asynccontextmanager
    async def send(self, post: Post, idle: float, access: Access) -> AsyncIterator[Response]:
        """Send a request, and yield the response in the model's own protocol, even from a cloud."""
        if access.cloud:
            url, headers, body = await calls.prepare(post, access.cloud)
        else:
            url = post.url
            headers = {"Content-Type": "application/json", **post.headers}
            body = msgspec.json.encode(post.body)
        async with self.request(url, headers, body, access.route, idle) as response:
            if access.cloud and response.content_type == "application/vnd.amazon.eventstream":
                from whorl.models.clouds import aws

                response.chunks = aws.server_sent_events(response.chunks)
                response.headers["content-type"] = "text/event-stream"
            yield response

    async def stream(self, post: Post, feed: Feed, idle: float, access: Access) -> bool:
        """Give each event to `feed`, and return whether the server sent `[DONE]`.

        Raises `ProviderFault`, also after `idle` seconds of silence.
        """
        async with self.send(post, idle, access) as response:
            if response.status != 200:
                text = access.redact(await response.text())  # now, since clipping could halve a key
                raise ProviderFault(http_fault(response.status, text, response.headers))
            # The parser knows JSON and web pages by sight, since some servers get the content type wrong.
            parser = EventParser()
            is_done = False
            async for chunk in response.chunks:
                is_done |= _feed_all(parser.feed(chunk), feed)
            return _feed_all(parser.finish(), feed) or is_done


def _feed_all(events: list[str], feed: Feed) -> bool:
    """Give each event to `feed`, and return whether one of them was `[DONE]`."""
    for data in events:
        if data.strip() in ("", "[DONE]"):
            continue
        try:
            feed(jsondata.loads(data))
        except (ValueError, TypeError, AttributeError, LookupError, ArithmeticError):
            raise ProviderFault(Fault("incomplete", f"A malformed event: {data[:200]!r}")) from None
    return "[DONE]" in map(str.strip, events)

"""What an adapter is: a translation to one wire protocol and back, with no I/O of its own."""

from typing import Protocol

from whorl.models.draft import Draft
from whorl.models.request import Request
from whorl.models.spec import Access, ModelSpec
from whorl.models.wire import Json, Post


class Adapter(Protocol):
    """A module with these two names."""

    def post(self, spec: ModelSpec, access: Access, request: Request) -> Post:
        """The request's messages have been through `history.repair`."""

    def read(self, event: Json, draft: Draft) -> None:
        """Take the next event of a stream, or the whole body from a server that did not stream."""

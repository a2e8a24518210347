"""A provider's model, whose key is looked up for each call and fetched again if it is refused."""

from collections.abc import Callable

from whorl.core.events import Emit
from whorl.core.messages import AssistantMessage
from whorl.models.credentials.keyring import Keyring
from whorl.models.model import Model
from whorl.models.providers import Provider
from whorl.models.request import Request, Response
from whorl.models.spec import Access, ModelSpec
from whorl.models.transport import Transport
from whorl.models.wire import ProviderFault


class RemoteModel:
    def __init__(
        self, spec: ModelSpec, provider: Provider, keys: Keyring, transport: Transport, idle_timeout: float
    ) -> None:
        self.spec = spec
        self._provider, self._keys, self._transport = provider, keys, transport
        self.idle_timeout = idle_timeout

    async def access(self, refused: Access | None = None) -> Access:
        """For a call now. Give the one that the provider has just `refused`, if any."""
        if refused:
            self._keys.refused(refused)
        return await self._keys.access(self._provider, self.spec.id)

    async def complete(
        self, request: Request, emit: Emit, on_cancel: Callable[[Response], None] = lambda _: None
    ) -> Response:
        """As `Model.complete`, but it may also raise `MissingKey`."""
        try:
            access = await self.access()
            model = Model(self.spec, access, self._transport, self.idle_timeout)
            response = await model.complete(request, emit, on_cancel)
            if not (response.fault and response.fault.status == 401) or response.usage.total:
                return response
            if (fresh := await self.access(refused=access)) == access:
                return response
            return await Model(self.spec, fresh, self._transport, self.idle_timeout).complete(
                request, emit, on_cancel
            )
        except ProviderFault as error:  # The sign-in service is down, which is an outage like any other.
            return Response(AssistantMessage(()), fault=error.fault)

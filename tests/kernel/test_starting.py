import asyncio

from testbed.scratch import alive, eventually
from whorl.kernel.connections import Connections
from whorl.kernel.zygote import Zygote


class Unheard(Zygote):
    """Its first fork is made and never reported, as when it is killed between the two."""

    orphan = 0

    async def spawn(self, descriptors, on_exit):
        pid = await super().spawn(descriptors, on_exit)
        if self.orphan:
            return pid
        self.orphan = pid
        return 0


async def test_a_fork_that_was_never_reported_ends_and_does_not_share_the_next_ones_lines():
    zygote = Unheard(True)
    connections = await Connections.spawn(zygote, lambda _: None)
    try:
        await asyncio.to_thread(eventually, lambda: not alive(zygote.orphan))
        assert alive(connections.pid)
    finally:
        connections.close()
        await zygote.close()

"""An environment's own process. It answers the lab's requests, in order, until the lab hangs up."""

import importlib
import math
import os
import queue
import signal
import sys
import threading
import time
import traceback
from dataclasses import dataclass
from typing import IO, Any

import msgspec

from whorl.core import processes
from whorl.core.errors import WhorlError
from whorl.lab.environments.game import LENGTH, Character, Game, Refusal, Reply, Request, framed

_SECONDS_TO_CLOSE = 5


@dataclass
class _GameServer:
    """Passes requests to a game, and counts its actions against the limit."""

    adapter: str
    most_actions: int | None
    actions: int = 0
    game: Game | None = None

    def answer(self, request: Request) -> Reply:
        if self.game is None:
            kind: type[Game] = importlib.import_module(f"{__package__}.{self.adapter}").Play
            if request.verb == "about":
                return Reply(kind.about(**request.value))
            self.game = kind(**request.value)
        game = self.game
        if request.verb == "act":
            if game.is_done or self.actions == self.most_actions:
                raise Refusal("The game is over." if game.is_done else "No actions are left.")
            game.act(request.value, request.character)
            self.actions += 1
        if not math.isfinite(game.score):
            raise WhorlError(f"Its score is {game.score}.")
        seen = None if request.verb == "start" else self._observation(game, request.character)
        return Reply(seen, float(game.score), {"actions": self.actions} | game.details())

    def _observation(self, game: Game, character: Character) -> dict[str, Any]:
        left = {} if self.most_actions is None else {"actions_left": self.most_actions - self.actions}
        return game.observe(character) | left | {"done": game.is_done or self.actions == self.most_actions}


def main() -> None:
    incoming = os.fdopen(os.dup(0), "rb")
    outgoing = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # games print
    requests: queue.SimpleQueue[Request | None] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(incoming, requests), daemon=True).start()
    server = _GameServer(sys.argv[1], int(sys.argv[2]) or None)
    while request := requests.get():
        try:
            reply = framed(server.answer(request))
        except Refusal as refusal:
            reply = framed(Reply(refusal=str(refusal)))
        except Exception as error:
            traceback.print_exc()
            text = str(error) if isinstance(error, WhorlError) else f"{type(error).__name__}: {error}"
            reply = framed(Reply(failure=text.encode(errors="replace").decode()))
        outgoing.write(reply)
        outgoing.flush()
    try:
        if server.game:
            server.game.close()
    finally:
        processes.signal_group(0, signal.SIGKILL)


def _listen(incoming: IO[bytes], requests: queue.SimpleQueue[Request | None]) -> None:
    """Queue the lab's requests. This has a thread, so that a game that hangs does not outlive the lab."""
    try:
        while head := incoming.read(LENGTH.size):
            requests.put(msgspec.msgpack.decode(incoming.read(*LENGTH.unpack(head)), type=Request))
    finally:
        requests.put(None)
        time.sleep(_SECONDS_TO_CLOSE)
        processes.signal_group(0, signal.SIGKILL)

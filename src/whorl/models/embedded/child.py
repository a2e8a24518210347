"""The process that fetches one model and serves it until the host goes away."""

import asyncio
import contextlib
import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import NoReturn

import msgspec

from whorl.core.errors import WhorlError
from whorl.models.embedded.llama import serve
from whorl.models.embedded.protocol import Failure, Launch, Report
from whorl.models.embedded.store import Store


def main() -> NoReturn:
    # llama.cpp prints to stdout, so reports move to a private descriptor and the rest goes to the log.
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def report(message: Report) -> None:
        with contextlib.suppress(BrokenPipeError):
            channel.write(msgspec.json.encode(message) + b"\n")
            channel.flush()

    try:
        launch = msgspec.json.decode(sys.stdin.buffer.readline(), type=Launch)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=_follow_host, daemon=True).start()
        name, gguf = Store(Path(launch.cache), report).obtain(launch.reference)
        asyncio.run(serve(name, gguf, Path(launch.cache), report))
    except WhorlError as error:
        report(Failure(str(error), see_log=error.__cause__ is not None))
    except Exception as error:
        traceback.print_exc()
        report(Failure(f"The local model failed to start: {error!r}.", see_log=True))
    finally:
        # A normal exit would wait for llama.cpp's threads to finish a reply that nobody will read.
        os._exit(0)


def _follow_host() -> None:
    """The host holds the other end of stdin, which therefore closes however the host ends."""
    while os.read(0, 1024):
        pass
    # The interrupt lets a download, a conversion or the server delete its temporary files.
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    time.sleep(2)
    os._exit(0)

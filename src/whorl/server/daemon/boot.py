"""The daemon's entry point: load it quickly, and set the process up."""

import gc
import os
import signal
import sys

from whorl.core import process_limits


def main() -> None:
    listener, lock, channel = map(int, sys.argv[-3:])
    for descriptor in (listener, lock, channel):
        os.set_inheritable(descriptor, False)
    # What the first caller happened to ignore or limit must not reach every later session's commands.
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:  # Python ignores those itself
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    process_limits.lift_soft_limits()
    process_limits.reset_priorities()

    gc.disable()  # imports make no garbage
    from whorl.server.daemon import server

    gc.freeze()
    gc.set_threshold(10_000)  # or opening one session would set off several collections
    gc.enable()
    server.run(listener, lock, channel)

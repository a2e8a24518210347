"""Joining the mount namespace in which a layered copy is mounted."""

import os
import sys

from whorl.kernel.supervision.libc import call


def join(holder: int) -> None:
    """Take the view of the files that the process `holder` has. This process must have one thread."""
    folder = os.getcwd()
    for kind in ("user", "mnt"):
        namespace = os.open(f"/proc/{holder}/ns/{kind}", os.O_RDONLY)
        if not os.path.samestat(os.fstat(namespace), os.stat(f"/proc/self/ns/{kind}")):
            call("setns", namespace, 0)
        os.close(namespace)
    os.chdir(folder)


def main() -> None:
    """Join the process that the first argument names, and become the program that the others give."""
    join(int(sys.argv[1]))
    os.execvp(sys.argv[2], sys.argv[2:])

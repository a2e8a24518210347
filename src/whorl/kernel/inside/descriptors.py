"""Freeing a fork of the kernel from the kernel's file descriptors."""

import contextlib
import fcntl
import os
import stat


def release_all(keep: tuple[int, ...]) -> None:
    """Hold no port, pipe, lock or file position of the kernel's. Files being read stay readable."""
    nothing = os.open(os.devnull, os.O_RDWR)
    folder = "/proc/self/fd" if os.path.isdir("/proc/self/fd") else "/dev/fd"
    for descriptor in set(map(int, os.listdir(folder))) - {nothing, *keep}:
        try:
            is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
        except OSError:
            continue
        stand_in = nothing
        if is_file and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            with contextlib.suppress(OSError):  # a lazily loaded image reads its file when it is pickled
                stand_in = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
                os.lseek(stand_in, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
        os.dup2(stand_in, descriptor)
        if stand_in != nothing:
            os.close(stand_in)

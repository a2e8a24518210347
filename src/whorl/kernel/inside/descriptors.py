"""What the kernel's forks need of file descriptors: letting go of the kernel's, and waiting on one."""

import contextlib
import fcntl
import os
import select
import stat


def release_all(keep: tuple[int, ...]) -> None:
    """Replace every descriptor but `keep`, so that this fork shares no port, pipe, lock or position.

    Files that are open for reading stay readable.
    """
    null = os.open(os.devnull, os.O_RDWR)
    folder = "/proc/self/fd" if os.path.isdir("/proc/self/fd") else "/dev/fd"
    for descriptor in set(map(int, os.listdir(folder))) - {null, *keep}:
        try:
            is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
        except OSError:
            continue
        replacement = null
        if is_file and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            with contextlib.suppress(OSError):  # a lazily loaded image reads its file when it is pickled
                replacement = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
                os.lseek(replacement, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
        os.dup2(replacement, descriptor)
        if replacement != null:
            os.close(replacement)


def is_readable_within(descriptor: int, seconds: float) -> bool:
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(seconds * 1000))

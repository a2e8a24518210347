"""Learning from Linux which paths of a workspace anybody has changed.

This uses inotify itself, and no library with a thread of its own. The system queues each event before the
call that caused it returns, so one read of the queue is complete up to that moment.
"""

import os
import sys
from pathlib import Path

_LOCAL_FILE_SYSTEMS = {"btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}
"""On others, such as NFS or a virtual machine's shared folder, files can change with no event."""
_SHARE_OF_WATCHES = 0.25
"""Of the user's limit, which their editor needs too."""


class Watcher:
    """Watches the folders of one workspace. Once it cannot watch one of them, it reports nothing."""

    def __init__(self, root: bytes) -> None:
        """Raises `OSError` if the workspace cannot be watched."""
        if sys.platform != "linux" or _file_system_of(root) not in _LOCAL_FILE_SYSTEMS:
            raise OSError("this file system cannot be watched")
        from inotify_simple import INotify, flags

        self._root = root
        self._device = os.stat(root).st_dev
        self._most = _SHARE_OF_WATCHES * int(Path("/proc/sys/fs/inotify/max_user_watches").read_text())
        contents = flags.MODIFY | flags.CLOSE_WRITE | flags.ATTRIB
        names = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
        self._events = contents | names | flags.EXCL_UNLINK
        self._inotify = INotify()
        self._folders: dict[int, bytes] = {}

    def watch(self, folder: bytes) -> None:
        """Watch a folder, whose path is empty or ends in a slash. Call it before the folder is listed."""
        if self._inotify.closed:
            return
        path = os.path.join(self._root, folder)
        try:
            if len(self._folders) >= self._most or os.stat(path).st_dev != self._device:
                raise OSError("there are too many folders, or this one is on another file system")
            self._folders[self._inotify.add_watch(path, self._events)] = folder
        except FileNotFoundError:
            pass  # the folder above it has an event
        except OSError:
            self._inotify.close()

    def changed(self) -> set[bytes] | None:
        """Return the paths that may have changed since the last call, or None if that is not known."""
        from inotify_simple import flags

        if self._inotify.closed:
            return None
        paths = set()
        is_complete = True
        for event in self._inotify.read(timeout=0):
            if event.mask & (flags.Q_OVERFLOW | flags.UNMOUNT):
                is_complete = False
            elif event.mask & flags.IGNORED:
                self._folders.pop(event.wd, None)
            elif event.wd in self._folders:
                paths.add((self._folders[event.wd] + os.fsencode(event.name)).removesuffix(b"/"))
        return paths if is_complete else None

    def __del__(self) -> None:
        if hasattr(self, "_inotify"):
            self._inotify.close()


def _file_system_of(path: bytes) -> str:
    import psutil

    place = Path(os.fsdecode(path))
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    return next((kinds[folder] for folder in (place, *place.parents) if folder in kinds), "")

"""Deciding on the calls that change git's settings, hooks and pointers."""

import contextlib
import errno
import os
import re
import select
import stat
from collections.abc import Collection
from functools import partial

import msgspec

from whorl.kernel.supervision import listener, write_calls
from whorl.kernel.supervision.enforcer import Answer, Enforcer
from whorl.kernel.supervision.listener import Paused
from whorl.kernel.supervision.write_calls import Action, Write
from whorl.safety.sandbox.git import drafts, sensitive_files
from whorl.safety.sandbox.git.sensitive_files import Kind, SensitiveFiles
from whorl.safety.sandbox.policy import FilePolicy
from whorl.safety.sandbox.refusals import Refusal, Reporter

_GITS_TEST_LINK = b"testing"
"""`git init` makes a link with this target, to see whether links work."""
_EXCHANGE = 2
_IN_A_COPY = re.compile(rb"^/proc/\d+/root(?=/)")


class _Refused(Exception):
    def __init__(self, refusal: Refusal | None, error: int = errno.EROFS) -> None:
        self.refusal, self.error = refusal, error


class GitEnforcer(Enforcer):
    def __init__(self, settings: bytes) -> None:
        policy = msgspec.msgpack.decode(settings, type=FilePolicy)
        self._policy = policy
        self._files = SensitiveFiles(policy.as_on_disk())
        self._users_files = policy.users_files
        self._reporter = Reporter(policy.reports)
        self._drafts = drafts.Drafts()
        self._removed_hooks: dict[bytes, tuple[bytes, int]] = {}
        """The content and mode of each, since an installer removes a hook and writes the same one again."""

    def decide(self, descriptor: int, paused: Paused) -> Answer | None:
        self._drafts.finish_closed()  # what the process wrote before this call must be there after it
        if paused.number not in write_calls.BY_NUMBER:
            return None
        try:
            writes = write_calls.writes_of(paused)
            if self._policy.on_disk:
                writes = [Write(action, self._policy.located(path)) for action, path in writes]
            return self._decide(descriptor, paused, writes)
        except _Refused as refused:
            if refused.refusal:
                self._reporter.report(refused.refusal)
            return partial(listener.finish, descriptor, paused.id, error=refused.error)
        except OSError:  # its arguments are wrong, and the call will say so
            return None

    def waits_for(self) -> dict[int, int]:
        events = self._drafts.events
        return {events: select.POLLIN} if self._drafts and events is not None else {}

    def serve(self, ready: Collection[int]) -> None:
        self._drafts.finish_closed()

    def close(self) -> None:
        self._drafts.close()

    def _decide(self, descriptor: int, paused: Paused, writes: list[Write]) -> Answer | None:
        if not writes:
            return None
        for write in writes:
            if write.path in self._users_files:
                raise _Refused(sensitive_files.users_checkout_refusal(write.path))
        action, path = writes[-1]
        kind = self._files.kind(path)
        if action not in (Action.REMOVE, Action.CHANGE_MODE):
            _raise_if_refused(self._files.check_new_git_folder(path))
        match action:
            case Action.MOVE:
                return self._move(descriptor, paused, writes[0].path, path, kind)
            case Action.CREATE if not os.path.lexists(path):
                self._create(paused, path, kind)
            case Action.WRITE | Action.APPEND if kind:
                if kind == Kind.HOOK or self._files.is_writable(path):
                    return self._open(descriptor, paused, path, kind)
            case Action.REMOVE if kind == Kind.HOOK:
                if hook := _content_and_mode(path):
                    self._removed_hooks[path] = hook
            case Action.CHANGE_MODE if kind == Kind.HOOK and not os.lstat(path).st_mode & stat.S_IXUSR:
                raise _Refused(sensitive_files.hook_refusal(path))
        return None

    def _create(self, paused: Paused, path: bytes, kind: Kind | None) -> None:
        """Check the making of a folder, a link or a special file."""
        source, target = write_calls.linked_file(paused), write_calls.symbolic_target(paused)
        source = source and self._policy.located(source)
        if source and self._files.kind(source):
            raise _Refused(None, errno.EXDEV)
        if source is None and target is None:
            return
        if kind in (Kind.HOOK, Kind.HOOK_FOLDER):
            raise _Refused(sensitive_files.hook_refusal(path))
        is_symbolic = target not in (None, _GITS_TEST_LINK) or (source and os.path.islink(source))
        if kind or (is_symbolic and self._must_not_be_a_link(path)):
            raise _Refused(sensitive_files.link_refusal(path))

    def _must_not_be_a_link(self, path: bytes) -> bool:
        if self._files.leads_to_guarded_path(path):
            return True
        return self._files.is_in_repository(path) and sensitive_files.is_in_git_folder(path)

    def _move(
        self, descriptor: int, paused: Paused, source: bytes, path: bytes, kind: Kind | None
    ) -> Answer | None:
        mode = os.lstat(source).st_mode
        from_repository, to_repository = map(self._files.is_in_repository, (source, path))
        if write_calls.move_flags(paused) & _EXCHANGE and (from_repository or to_repository):
            raise _Refused(None, errno.EINVAL)  # as on a file system that cannot exchange two files
        if self._files.kind(source) in (Kind.CONFIG, Kind.COMMON_FOLDER) and not to_repository:
            raise _Refused(None, errno.EXDEV)
        if kind in (Kind.HOOK, Kind.HOOK_FOLDER):
            raise _Refused(sensitive_files.hook_refusal(path))
        if stat.S_ISDIR(mode):
            self._move_folder(source, path, kind)
        elif stat.S_ISLNK(mode) and (kind or self._must_not_be_a_link(path)):
            raise _Refused(sensitive_files.link_refusal(path))
        elif kind and self._files.is_writable(path) and self._files.is_writable(source):
            return self._replace(descriptor, paused, source, path, kind)
        return None

    def _move_folder(self, source: bytes, path: bytes, kind: Kind | None) -> None:
        """Refuse a folder whose files are unchecked. `EXDEV` makes `mv` copy them one by one instead."""
        comes_from_outside = self._files.is_in_repository(path) and not self._files.is_in_repository(source)
        enters_git = self._must_not_be_a_link(path) and not sensitive_files.is_in_git_folder(source)
        if comes_from_outside or enters_git or (kind and not sensitive_files.is_git_folder(source)):
            raise _Refused(None, errno.EXDEV)

    def _replace(self, descriptor: int, paused: Paused, source: bytes, path: bytes, kind: Kind) -> Answer:
        """Check a new file that is renamed over a config, as git does it, and copy it in."""
        content = sensitive_files.read(source)
        if content is None:
            raise _Refused(sensitive_files.link_refusal(path))
        _raise_if_refused(self._files.check(kind, path, sensitive_files.read(path), content))

        def replace() -> None:
            try:
                _write(path, content, stat.S_IMODE(os.lstat(source).st_mode))
                os.unlink(source)
            except OSError as error:
                listener.finish(descriptor, paused.id, error=error.errno or errno.EIO)
            else:
                listener.finish(descriptor, paused.id)

        return replace

    def _open(self, descriptor: int, paused: Paused, path: bytes, kind: Kind) -> Answer | None:
        """Give the process a draft. What it writes there reaches the file if it proves to be safe."""
        flags = write_calls.open_flags(paused)
        if os.path.isdir(path) or (flags & os.O_EXCL and os.path.lexists(path)):
            return None  # the call can only fail
        old = sensitive_files.read(path)
        mode = 0o644
        if kind == Kind.HOOK and old is None:
            old, mode = self._known_hook(path) or (None, mode)
        if kind in (Kind.HOOK, Kind.HOOK_FOLDER) and (old is None or not self._files.is_writable(path)):
            raise _Refused(sensitive_files.hook_refusal(path))
        if kind == Kind.COMMON_FOLDER and not sensitive_files.is_worktrees_record(os.path.dirname(path)):
            raise _Refused(sensitive_files.common_folder_refusal(path))
        if old and kind != Kind.HOOK and path in self._files.guarded:
            raise _Refused(sensitive_files.direct_write_refusal(path))
        if len(self._drafts) >= drafts.MOST_OPEN:
            raise _Refused(None)
        existed = os.path.lexists(path)

        def give_draft() -> None:
            try:
                if not existed:
                    _write(path, b"../..\n" if kind == Kind.COMMON_FOLDER else old or b"", mode)
                finish = partial(self._finish, kind, path, old)
                draft = self._drafts.open(old if existed and old else b"", flags, finish)
            except OSError as error:
                listener.finish(descriptor, paused.id, error=error.errno or errno.EIO)
                return
            listener.finish_with_descriptor(descriptor, paused.id, draft, flags)
            os.close(draft)

        return give_draft

    def _known_hook(self, path: bytes) -> tuple[bytes, int] | None:
        """Return the content and mode with which a missing hook may be made, if there are any."""
        if path in self._removed_hooks:
            return self._removed_hooks[path]
        original = self._files.original_hook(path)
        return _content_and_mode(original) if original else None

    def _finish(self, kind: Kind, path: bytes, old: bytes | None, new: bytes) -> None:
        if refusal := self._files.check(kind, path, old, new):
            self._reporter.report(refusal)
        elif os.path.lexists(path) and new != sensitive_files.read(path):
            with contextlib.suppress(OSError):
                _write(path, new, 0o644)


def _content_and_mode(path: bytes) -> tuple[bytes, int] | None:
    content = sensitive_files.read(path)
    return None if content is None else (content, stat.S_IMODE(os.lstat(path).st_mode))


def _raise_if_refused(refusal: Refusal | None) -> None:
    if refusal:
        raise _Refused(refusal)


def _write(path: bytes, content: bytes, mode: int) -> None:
    """Write a file with the user's rights. It is done in place, to keep the mount that guards it."""
    folder, name = os.path.split(path)
    with contextlib.ExitStack() as stack:
        above = os.open(folder, os.O_PATH)
        stack.callback(os.close, above)
        if os.readlink(b"/proc/self/fd/%d" % above) != _IN_A_COPY.sub(
            b"", folder
        ):  # one on the way is a link now
            raise OSError(errno.ELOOP, "The folder has moved")
        flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
        file = stack.enter_context(open(os.open(name, flags, mode, dir_fd=above), "wb"))
        if os.fstat(file.fileno()).st_nlink != 1:
            raise OSError(errno.EMLINK, "The file has another name")
        file.write(content)
        file.truncate()

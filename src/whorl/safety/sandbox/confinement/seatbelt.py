"""Seatbelt, the sandbox of macOS: a profile that is written from the rules, and entering it.

In a profile the last rule that matches decides. Paths reach it as parameters, so none is ever parsed.
"""

import ctypes
import errno
import os
import sys
from collections.abc import Collection, Iterable, Sequence

from whorl.safety.sandbox.confinement.paths import parents
from whorl.safety.sandbox.confinement.rules import HIDE, WRITE, PathRules, rule_around

# Apple Events, Launch Services and the keychain are left out: they run programs outside, or give up secrets.
# So is `kern.procargs2`, which holds the environment of every process of the user's.
_FOUNDATION = """\
(version 1)
(deny default)
(allow process-fork process-exec)
(deny process-info*)
(allow signal process-info* (target same-sandbox))
(allow ipc-posix-sem ipc-posix-shm pseudo-tty user-preference-read iokit-get-properties)
(allow sysctl-read
  (sysctl-name-prefix "hw." "machdep.cpu." "kern.os" "kern.max" "kern.proc.pid." "kern.proc.pgrp.")
  (sysctl-name-prefix "net.routetable." "sysctl." "vm.")
  (sysctl-name "kern.argmax" "kern.boottime" "kern.hostname" "kern.ngroups" "kern.secure_kernel")
  (sysctl-name "kern.usrstack64" "kern.version"))
(allow sysctl-write (sysctl-name "kern.grade_cputype"))
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo" "com.apple.system.opendirectoryd.membership")
  (global-name "com.apple.bsd.dirhelper" "com.apple.logd" "com.apple.system.notification_center"))
(allow system-socket (socket-domain AF_UNIX))
(allow network-bind network-inbound (local unix-socket (subpath "/")))
(allow network-outbound (remote unix-socket (subpath "/")))
(allow file-read*)
(deny file-link)"""
_TERMINALS = """\
(allow file-write-data (subpath "/dev/fd"))
(allow file-write* (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow file-ioctl (regex #"^/dev/ttys[0-9]+$"))"""
_CERTIFICATES = '(allow mach-lookup (global-name "com.apple.trustd.agent"))'
_LOOPBACK = """\
(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:*"))"""
_ANY_HOST = """\
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*"))
(allow system-socket (require-all (socket-domain AF_SYSTEM) (socket-protocol 2)))
(allow mach-lookup
  (global-name "com.apple.SystemConfiguration.configd" "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.dnssd.service" "com.apple.networkd"))"""
# A name that is looked up can itself carry a secret to any host.
_NO_LOOKUPS = '(deny network-outbound (remote unix-socket (literal "/private/var/run/mDNSResponder")))'
_WRITING = "file-write* file-link"


class Profile:
    """The text of a profile, and the paths that it names."""

    def __init__(
        self,
        rules: PathRules,
        pinned: Iterable[str] = (),
        devices: Iterable[str] = (),
        network: bool = False,
        loopback_only: bool = False,
        repositories: Iterable[str] = (),
        git_folders: Sequence[str] = (),
        allowed_in_git: Collection[str] = (),
    ) -> None:
        self._rules = rules
        self._writable = [path for path, rule in rules.items() if rule == WRITE]
        self._lines = [_FOUNDATION]
        self._names: dict[str, str] = {}
        self._add_files(devices)
        self._guard_git(repositories, git_folders, allowed_in_git)
        self._pin(pinned)
        self._add_network(network, loopback_only)
        self.text = "\n".join(self._lines)
        self.parameters = {name: path for path, name in self._names.items()}

    def _add_files(self, devices: Iterable[str]) -> None:
        """Apply the rules, whether or not their paths exist."""
        for path, rule in sorted(self._rules.items()):  # a folder comes before what is in it
            below = f"(subpath {self._parameter(path)})"
            reading = "deny" if rule == HIDE else "allow"
            writing = "allow" if rule == WRITE else "deny"
            self._lines.append(f"({reading} file-read* {below})")
            self._lines.append(f"({reading} network-outbound (remote unix-socket {below}))")
            self._lines.append(f"({writing} {_WRITING} {below})")
        # Programs resolve a path folder by folder, and a hidden folder may hold an open one.
        self._lines.append("(allow file-read-metadata)")
        for path in devices:
            self._lines.append(f"(allow file-write-data file-ioctl (literal {self._parameter(path)}))")
        self._lines.append(_TERMINALS)

    def _guard_git(
        self, repositories: Iterable[str], git_folders: Sequence[str], allowed: Collection[str]
    ) -> None:
        """Refuse, by name, every file through which git could be made to run a program.

        `repositories` are the folders in which the user runs git. `git_folders` are theirs, of any name.
        `allowed` may hold `hooks` and `worktrees`. A rule that opens a path inside a git folder holds.
        """
        opened = [path for path in self._writable if _is_in_git(path, git_folders)]
        exceptions = "".join(f" (require-not (subpath {self._parameter(path)}))" for path in opened)
        dot_git, contents = f"(/.+)?/{_any_case('.git')}", _git_contents(allowed)
        guarded = [self._matching(folder, contents) for folder in git_folders]
        for folder in repositories:
            guarded.append(self._matching(folder, dot_git + contents))
            # Git takes any folder that has a HEAD for a git folder, and reads the config beside it.
            known = [self._matching(folder, f"{dot_git}/.*")]
            known += [f"(subpath {self._parameter(path)})" for path in git_folders]
            elsewhere = " ".join(f"(require-not {place})" for place in known)
            head = self._matching(folder, f"(/.+)?/{_any_case('head')}")
            guarded.append(f"{head} (require-not (vnode-type DIRECTORY)) {elsewhere}")
        for condition in guarded:
            self._lines.append(f"(deny {_WRITING} (require-all {condition}{exceptions}))")

    def _pin(self, pinned: Iterable[str]) -> None:
        """Keep these from being renamed or removed, and with them the top of each writable folder."""
        tops = [path for path in self._writable if rule_around(self._rules, path) != WRITE]
        for path in (*pinned, *tops):
            self._lines.append(f"(deny file-write-unlink (literal {self._parameter(path)}))")

    def _add_network(self, network: bool, loopback_only: bool) -> None:
        if not network:
            self._lines.append(_NO_LOOKUPS)
        elif loopback_only:
            self._lines += [_CERTIFICATES, _LOOPBACK, _NO_LOOKUPS]
        else:
            self._lines += [_CERTIFICATES, _ANY_HOST]

    def _parameter(self, path: str) -> str:
        name = self._names.setdefault(path, f"PATH_{len(self._names)}")
        return f'(param "{name}")'

    def _matching(self, folder: str, pattern: str) -> str:
        """Return a filter for the paths that consist of the folder and then the pattern."""
        return f'(regex (string-append "^" (regex-quote {self._parameter(folder)}) #"{pattern}$"))'


def restrict(profile: Profile) -> None:
    """Put this process, and all that it will start, under the profile. Raises `OSError`.

    `sandbox-exec` does the same for a new program, but a kernel is running by the time it has its rules.
    """
    system = ctypes.CDLL("/usr/lib/libSystem.B.dylib")
    words = [os.fsencode(word) for pair in profile.parameters.items() for word in pair]
    parameters = (ctypes.c_char_p * (len(words) + 1))(*words, None)
    problem = ctypes.c_char_p()
    text, flags = profile.text.encode(), ctypes.c_uint64(0)
    if system.sandbox_init_with_parameters(text, flags, parameters, ctypes.byref(problem)):
        raise OSError(errno.EPERM, f"Seatbelt refused the profile: {os.fsdecode(problem.value or b'')}")


def main() -> None:
    """Test for support with every kind of rule. It fails unless the profile is accepted and enforced."""
    import tempfile

    from whorl.core import processes

    with tempfile.TemporaryDirectory() as made:
        folder = os.path.realpath(made)
        work, secret = f"{folder}/work", f"{folder}/secret"
        os.makedirs(f"{work}/.git")
        with open(secret, "w") as file:
            file.write("secret\n")
        rules = {work: WRITE, secret: HIDE}
        profile = Profile(rules, [], [os.devnull], True, True, [work], [f"{work}/.git"])
        script = "(: >work/f) && ! (: >f) && ! (: >work/.git/commondir) && ! cat secret"
        trial = processes.run_blocking(
            ["/bin/sh", "-c", script], cwd=folder, preexec_fn=lambda: restrict(profile)
        )
    sys.exit(trial.code)


def _is_in_git(path: str, git_folders: Sequence[str]) -> bool:
    """Tell whether the path is part of a git folder, and not the whole of one."""
    is_inside = any(above in git_folders or above.endswith("/.git") for above in parents(path))
    return is_inside and path not in git_folders


def _git_contents(allowed: Collection[str]) -> str:
    """Return a pattern for what follows a git folder's path: nothing, or a guarded name."""
    config = _any_case("config")
    modules, worktrees = _any_case("modules"), _any_case("worktrees")
    common, own_config = _any_case("commondir"), _any_case("config.worktree")
    names = [config, own_config, common, f"{modules}(/[^/]+)?"]
    if "hooks" not in allowed:
        names.append(f"{_any_case('hooks')}(/.*)?")
    if "worktrees" not in allowed:
        names.append(f"{worktrees}(/[^/]+(/{common}|/{own_config})?)?")
    # A Mac's disk takes some other letters for these, such as the ligature of f and i.
    lookalike = "[^/]*[^ -~][^/]*"
    in_any_module = f"(/{worktrees}/[^/]+)?/{modules}/.+"
    guarded = "|".join(names)
    return f"(/{lookalike}|/({guarded})|{in_any_module}/({guarded}))?"


def _any_case(name: str) -> str:
    """Return a pattern for the name in any case, since a Mac's disk ignores case."""
    return "".join(f"[{letter}{letter.upper()}]" if letter.isalpha() else f"[{letter}]" for letter in name)

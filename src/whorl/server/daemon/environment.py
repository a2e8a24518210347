"""What the home keeps of a session's environment: enough to rebuild or recognise it, and no secret."""

import contextlib
import hmac
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from whorl.core import files
from whorl.core.text import encodable
from whorl.server.host.open_request import OpenRequest

_LOGIN_VARIABLE = re.compile(
    r"""
    # Shells, and how they show things
      _|PWD|OLDPWD|SHLVL|PS[0-4]|PROMPT\w*|HIST(SIZE|FILESIZE|CONTROL|FILE)
    | LINES|COLUMNS|MAIL|MOTD_SHOWN|HOSTNAME|(GIT_)?EDITOR|VISUAL
    | BASH_FUNC_.*|ZSH|ZDOTDIR|USER_ZDOTDIR|(STARSHIP|ATUIN|P9K|_P9K|FZF|DIRENV|__MISE|__ETC|_CE)_\w+
    | LS_COLORS|LSCOLORS|CLICOLOR|NO_COLOR|LESS(OPEN|CLOSE|_TERMCAP_\w+)?|(GIT_|MAN)?PAGER
    # Terminals
    | TERM|TERMINFO|TERM_(PROGRAM\w*|SESSION_ID|FEATURES)|COLORTERM|COLORFGBG|LC_TERMINAL\w*
    | WINDOWID|WINDOW|STY
    | TMUX\w*|ZELLIJ\w*|TTY|GPG_TTY|INSIDE_EMACS|TERMINAL_EMULATOR|GIT_ASKPASS|SHELL_SESSION_\w+
    | (ITERM|KITTY|ALACRITTY|WEZTERM|GHOSTTY|KONSOLE|TERMINATOR|TILIX|VTE|WT|VSCODE)_\w+
    # Logins and desktops
    | SSH_(AUTH_SOCK|AGENT_\w+|CLIENT|CONNECTION|TTY|ASKPASS\w*)|GPG_AGENT_INFO|KRB5CCNAME|SUDO_\w+
    | DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|ICEAUTHORITY|WINDOWPATH|XMODIFIERS|SESSION_MANAGER|SWAYSOCK|I3SOCK
    | XDG_(SESSION_\w+|SEAT\w*|VTNR|RUNTIME_DIR|CURRENT_DESKTOP|MENU_PREFIX|ACTIVATION_TOKEN)
    | GDMSESSION|GDM_LANG
    | (DBUS|DESKTOP|GNOME|KDE|GTK2?|GIO|GJS|XCURSOR|HYPRLAND|IM_CONFIG)_\w+|QT_(IM_MODULES?|ACCESSIBILITY)
    | INVOCATION_ID|JOURNAL_STREAM|MANAGERPID|SYSTEMD_EXEC_PID|MEMORY_PRESSURE_\w+|NOTIFY_SOCKET|WSL_INTEROP
    | SECURITYSESSIONID|LaunchInstanceID|COMMAND_MODE|XPC_\w+|__CF\w+|Apple_PubSub_Socket_Render
    # Whorl's own, which belong to a daemon
    | WHORL_HOME|WHORL_CLOCK
    """,
    re.VERBOSE,
)
"""These differ from one login to the next, or change nothing that a cell does. No session waits for them."""

_NEVER_SECRET = re.compile(
    r"""
      (|MAN|INFO|PYTHON|CLASS|NODE_|PKG_CONFIG_|LD_LIBRARY_|DYLD_LIBRARY_)PATH
    | HOME|USER|USERNAME|LOGNAME|SHELL|LANG|LANGUAGE|LC_[A-Z]+|TZ|TMPDIR|XDG_\w+_(HOME|DIRS)|BROWSER
    | VIRTUAL_ENV(_PROMPT)?|CONDA_(PREFIX|DEFAULT_ENV|SHLVL|PROMPT_MODIFIER)|(PY|RB)ENV_(SHELL|VERSION)
    | NVM_CD_FLAGS|DEBUGINFOD_URLS|WSL_DISTRO_NAME|HOSTTYPE
    """,
    re.VERBOSE,
)
_SWITCHES = ("", "0", "1", "true", "false", "yes", "no", "on", "off")
_FILE = "environment.json"


class KeptEnvironment(Struct, frozen=True, kw_only=True):
    """An environment with each possible secret replaced by a salted hash."""

    plain: dict[str, str]
    """The variables whose values cannot be secrets."""
    salt: str
    digests: dict[str, str]
    """The hashes of the other variables' values."""
    of_the_login: list[str] = []  # the names of the login variables
    key_digests: dict[str, str] = {}
    """The hashes of the keys that were given with `--api-key`, by provider."""
    has_mcp_servers: bool = False
    umask: int | None = None
    limits: dict[str, list[int]] = {}

    @classmethod
    def of(cls, request: OpenRequest) -> "KeptEnvironment":
        """Return what may be kept of a request's environment. This blocks."""
        salt = os.urandom(16).hex()
        env = _without_login_variables(request.env)
        plain = {name: value for name, value in env.items() if _is_plain(name, value, env.get("HOME", ""))}
        return cls(
            plain=plain,
            salt=salt,
            digests={name: _digest(salt, value) for name, value in env.items() if name not in plain},
            of_the_login=[name for name in request.env if name not in env],
            key_digests={provider: _digest(salt, key) for provider, key in request.keys.items()},
            has_mcp_servers=bool(request.mcp_servers),
            umask=request.umask,
            limits=request.limits,
        )

    def missing_variables(self, offered: Mapping[str, str]) -> list[str]:
        """Return the variables that were not kept, and whose values `offered` does not have either."""
        return sorted(name for name in self.digests if not self._has_value(name, offered))

    def missing(self, offered: Mapping[str, str]) -> list[str]:
        """Return, in words for the user, all that `rebuilt` would lack."""
        missing = [encodable(name) for name in self.missing_variables(offered)]
        if self._keys(offered).keys() != self.key_digests.keys():
            missing.append("the key from --api-key")
        if self.has_mcp_servers:
            missing.append("its client's MCP servers")
        return missing

    def rebuilt(self, offered: Mapping[str, str], log: str, unlisted: bool) -> OpenRequest:
        """Return the request that loads the session as it was. Nothing may be `missing`."""
        taken = {name: offered[name] for name in (*self.digests, *self.of_the_login) if name in offered}
        return OpenRequest(
            cwd="/",
            env=self.plain | taken,
            umask=self.umask,
            limits=self.limits,
            resume=log,
            unlisted=unlisted,
            keys=self._keys(offered),
        )

    def differences(self, env: Mapping[str, str], with_new: bool) -> str:
        """Return, in words, how `env` differs from this environment. It is empty if it does not."""
        before = {*self.plain, *self.digests}
        now = set(_without_login_variables(env))
        kinds = {
            "No longer set": before - now,
            "Changed": {name for name in before & now if not self._has_value(name, env)},
            "New": now - before if with_new else set(),
        }
        sentences = [f"{kind}: {', '.join(sorted(names))}." for kind, names in kinds.items() if names]
        return encodable(" ".join(sentences))

    def _has_value(self, name: str, env: Mapping[str, str]) -> bool:
        if name in self.plain:
            return env.get(name) == self.plain[name]
        return name in env and _digest(self.salt, env[name]) == self.digests[name]

    def _keys(self, offered: Mapping[str, str]) -> dict[str, str]:
        values = {_digest(self.salt, value): value for value in offered.values()}
        return {provider: values[digest] for provider, digest in self.key_digests.items() if digest in values}


def last_used(folder: Path) -> KeptEnvironment | None:
    """Return the environment that the session with this folder was last loaded with. This blocks."""
    try:
        return msgspec.convert(json.loads((folder / _FILE).read_bytes()), KeptEnvironment)
    except (OSError, ValueError):
        return None


def remember(folder: Path, environment: KeptEnvironment) -> None:
    """Save an environment for `last_used`, unless the disk is full. This blocks."""
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, exist_ok=True)
        files.replace(folder / _FILE, json.dumps(msgspec.to_builtins(environment)).encode(), durable=False)


def _without_login_variables(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not _LOGIN_VARIABLE.fullmatch(name)}


def _is_plain(name: str, value: str, home: str) -> bool:
    def is_local_path(text: str) -> bool:
        return os.path.isabs(text) and (os.path.exists(text) or bool(home and text.startswith(f"{home}/")))

    if _NEVER_SECRET.fullmatch(name) or value.lower() in _SWITCHES:
        return True
    return all(is_local_path(part) for part in value.split(os.pathsep) if part)


def _digest(salt: str, value: str) -> str:
    return hmac.new(salt.encode(), value.encode("utf-8", "surrogatepass"), "sha256").hexdigest()

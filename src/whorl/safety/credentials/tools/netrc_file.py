"""`~/.netrc`, which git, pip, uv and Go all read."""

import io
import netrc
import os
import re
from typing import IO

from whorl.core.tool_paths import tool_path
from whorl.safety.credentials.credential import Login, Origin
from whorl.safety.credentials.scan import ConfigScan


class Netrc:
    def __init__(self, scan: ConfigScan) -> None:
        self.logins: dict[str, Login] = {}
        """By host."""
        self._default: Login | None = None
        path = tool_path(scan.env, "NETRC")
        text = scan.read_store(path)
        try:
            entries = _Parser(text).hosts
        except netrc.NetrcParseError as error:  # whose message may quote a password
            scan.report_malformed(path, f"see line {error.lineno}")
            return
        for host, (user, _, password) in entries.items():
            if host == "default":
                self._default = Login.basic(user, password)
            elif user or password:
                self.logins[host.lower()] = Login.basic(user, password)

    def entry_for(self, url: str) -> Login | None:
        """Return the login that names this server."""
        origin = Origin.of(url)
        if origin is None:
            return None
        return self.logins.get(origin.authority) or self.logins.get(origin.host)

    def login_for(self, url: str) -> Login | None:
        """Return the login for a server in the user's settings, to which the `default` entry applies too."""
        return self.entry_for(url) or self._default


class _Parser(netrc.netrc):
    """The standard parser, for text. It is not shown comment lines: it fails on one after an empty line."""

    def __init__(self, text: str) -> None:
        self._text = re.sub(r"(?m)^[ \t]*#.*", " ", text)
        super().__init__(os.devnull)

    def _parse(self, name: str, file: IO[str], is_default: bool) -> None:
        super()._parse(name, io.StringIO(self._text), is_default)  # type: ignore[misc]

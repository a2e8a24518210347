"""Go: module proxies that sign in with `~/.netrc`, and the private modules that it fetches with git."""

import fnmatch
import re

from whorl.core.tool_paths import config_folders
from whorl.safety.credentials import scopes
from whorl.safety.credentials.credential import Origin, path_of
from whorl.safety.credentials.scan import ConfigScan
from whorl.safety.credentials.tools.git import GitSettings
from whorl.safety.credentials.tools.netrc_file import Netrc


def find(scan: ConfigScan, netrc: Netrc, git: GitSettings) -> None:
    settings = _settings(scan)
    for proxy in filter(Origin.of, re.split(r"[,|]", settings.get("GOPROXY", ""))):
        scan.add(proxy, scopes.reads_under(path_of(proxy)), netrc.login_for(proxy))
    for pattern in f"{settings.get('GOPRIVATE', '')},{settings.get('GONOPROXY', '')}".split(","):
        hosts, slash, path = pattern.strip().rstrip("/").partition("/")
        modules = re.escape(slash + path).replace(r"\*", "[^/?]*") + r"(?:\.git)?(?:/[^?]*)?"
        for host in fnmatch.filter(netrc.logins, hosts) if "*" in hosts else [hosts]:
            url = f"https://{host}{slash}{path.partition('*')[0]}"
            scan.add(url, rf"GET {modules}\?go-get=1", netrc.logins.get(host))
            git.add(url, scopes.git_fetches(modules))


def _settings(scan: ConfigScan) -> dict[str, str]:
    """Return what `go env -w` has saved, overridden by the environment."""
    paths = [f"{folder}/go/env" for folder in config_folders(scan.env)]
    saved = scan.read(scan.env["GOENV"]) if "GOENV" in scan.env else "\n".join(map(scan.read, paths))
    settings = dict(re.findall(r"(?m)^(\w+)=(.*)$", saved))
    return settings | {name: value for name, value in scan.env.items() if name.startswith("GO") and value}

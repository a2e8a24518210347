"""The variables that send a confined program to the session's proxy and name server."""

import shlex
from collections.abc import Mapping

from whorl.core.interpreter import python_command

NOT_PROXIED = "localhost,127.0.0.1,::1,0.0.0.0"
_SET_ALWAYS = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
_SET_IF_PRESENT = (
    *("all_proxy", "pip_proxy", "cargo_http_proxy", "yarn_http_proxy", "yarn_https_proxy"),
    *("npm_config_proxy", "npm_config_https_proxy"),
)


def for_proxy(url: str, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that name the session's proxy in place of the user's, which it goes through."""
    names = [*_SET_ALWAYS, *(name for name in env if name.lower() in _SET_IF_PRESENT)]
    return dict.fromkeys(names, url) | {"NO_PROXY": NOT_PROXIED, "no_proxy": NOT_PROXIED}


def without_supervision(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that make Node and git's ssh use the proxy, where nothing else leads out."""
    variables = {"NODE_USE_ENV_PROXY": "1"}
    if not env.keys() & {"GIT_SSH", "GIT_SSH_COMMAND"}:
        tunnel = shlex.join(python_command("whorl.safety.network.ssh_tunnel", "%h", "%p"))
        command = ["ssh", "-o", "ControlPath=none", "-o", f"ProxyCommand={tunnel}"]
        variables["GIT_SSH_COMMAND"] = shlex.join(command)
    return variables


def for_name_server(env: Mapping[str, str]) -> dict[str, str]:
    """Have resolvers ask over TCP. Over UDP, c-ares drops an answer that the session's name server sends."""
    return {"RES_OPTIONS": f"{env.get('RES_OPTIONS', '')} use-vc".lstrip()}

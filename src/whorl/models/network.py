"""Reading proxy and certificate settings from a caller's environment, never from this process's."""

import contextlib
import ipaddress
import os
import re
import ssl
from collections.abc import Mapping
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

import certifi
from msgspec import Struct
from python_socks import ProxyType

from whorl.core.errors import UsageError
from whorl.core.urls import is_valid_url

_PROXY_VARIABLES = ("https_proxy", "http_proxy", "all_proxy")
_PROXY_SCHEMES = ("http", "https", "socks4", "socks4a", "socks5", "socks5h")
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")

Certificates = tuple[tuple[str, str], ...]
"""Each variable that is set, with its value."""


class Route(Struct, frozen=True):
    """How to reach a server: through which proxy, and trusting which certificates."""

    proxy: str | None = None
    certificates: Certificates = ()

    @property
    def is_socks(self) -> bool:
        return (self.proxy or "").startswith("socks")

    def __repr__(self) -> str:
        return "Route(...)"  # a proxy's address can hold a password


def route(url: str, env: Mapping[str, str]) -> Route:
    parts = urlsplit(url)
    proxy = None if is_loopback(url) or _is_exempt(parts, env) else _proxy(parts, env)
    return Route(proxy, certificates(env))


def certificates(env: Mapping[str, str]) -> Certificates:
    return tuple((name, env[name]) for name in _CERTIFICATE_VARIABLES if env.get(name))


def trust(certificates: Certificates) -> ssl.SSLContext:
    """Make a TLS context. `SSL_CERT_*` replace the system's certificates, and other variables add some."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["http/1.1"])
    system = ssl.get_default_verify_paths()
    places = {"SSL_CERT_FILE": system.openssl_cafile, "SSL_CERT_DIR": system.openssl_capath}
    places = {name: path for name, path in places.items() if os.path.exists(path)}
    if "SSL_CERT_FILE" not in places:  # as with python.org's build for macOS
        places["SSL_CERT_FILE"] = certifi.where()
    for name, value in (places | dict(certificates)).items():
        for path in value.split(os.pathsep) if name == "SSL_CERT_DIR" else [value]:
            try:
                context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path,)))
            except OSError as error:
                cause = "holds no PEM certificate" if isinstance(error, ssl.SSLError) else "cannot be read"
                raise UsageError(f"{name} names {path}, which {cause}.") from None
    return context


def host_and_port(url: SplitResult) -> tuple[str, int]:
    """Return where to connect to for an address, with the host in ASCII."""
    host = url.hostname or ""
    with contextlib.suppress(UnicodeError):
        host = host if host.isascii() else host.encode("idna").decode()
    return host, url.port or {"http": 80, "https": 443}.get(url.scheme, 1080)


def socks_options(proxy: SplitResult) -> dict[str, Any]:
    """Return a SOCKS proxy's address as the arguments that python-socks and aiohttp-socks take."""
    host, port = host_and_port(proxy)
    return {
        "proxy_type": ProxyType.SOCKS4 if proxy.scheme.startswith("socks4") else ProxyType.SOCKS5,
        "host": host,
        "port": port,
        "username": unquote(proxy.username or "") or None,
        "password": unquote(proxy.password or "") or None,
        "rdns": proxy.scheme != "socks4",
    }


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host}".endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def public(url: str) -> str:
    """Return an address without its user and password."""
    return re.sub(r"^(\w+://)?[^/]*@", r"\1", url)


def passwords(env: Mapping[str, str], *urls: str) -> set[str]:
    """Return the passwords in these addresses and in the environment's proxies."""
    proxies = (value for name, value in env.items() if name.lower() in _PROXY_VARIABLES)
    found = (re.match(r"(?:\w+://)?[^/:]*:([^/]+)@", url) for url in (*urls, *proxies))
    return {form for match in found if match for form in (match[1], unquote(match[1]))}


def _setting(env: Mapping[str, str], name: str) -> tuple[str, str]:
    name = name if env.get(name) else name.upper()
    return name, env.get(name, "").strip()


def _proxy(target: SplitResult, env: Mapping[str, str]) -> str | None:
    for name, value in (_setting(env, f"{target.scheme}_proxy"), _setting(env, "all_proxy")):
        if not value:
            continue
        proxy = value if "://" in value else f"http://{value}"
        proxy = re.sub(r"^socks://", "socks5://", proxy)  # as GNOME writes it
        if is_valid_url(proxy, _PROXY_SCHEMES):
            return urlsplit(proxy).geturl()
        raise UsageError(f"{name} must be an http://, https:// or socks5:// address with a valid port.")
    return None


def _is_exempt(target: SplitResult, env: Mapping[str, str]) -> bool:
    host = target.hostname or ""
    port = target.port or (443 if target.scheme == "https" else 80)
    for rule in re.findall(r"[^\s,;]+", _setting(env, "no_proxy")[1].lower()):
        name = rule.removesuffix(f":{port}").lstrip("*.").strip("[]")
        try:
            matches = ipaddress.ip_address(host) in ipaddress.ip_network(name, strict=False)
        except ValueError:
            matches = f".{host}".endswith(f".{name}")
        if matches or rule == "*":
            return True
    return False

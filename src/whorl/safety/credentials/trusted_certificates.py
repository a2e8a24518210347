"""The certificates that the user's tools trust. Whorl checks servers by them, and cells trust them too."""

import re
import ssl

import certifi

from whorl.core.errors import UsageError
from whorl.models import network
from whorl.safety.credentials.scan import ConfigScan

_ALWAYS_SET = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS"),
    *("CARGO_HTTP_CAINFO", "npm_config_cafile"),
)
_ONLY_IF_SET = ("GIT_SSL_CAINFO", "NPM_CONFIG_CAFILE", "NIX_SSL_CERT_FILE", "HTTPLIB2_CA_CERTS", "DENO_CERT")
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[\w+/=\s]+-----END CERTIFICATE-----", re.ASCII)


def users_certificates(scan: ConfigScan) -> str:
    """Return, as PEM, the system's authorities and those that the user's variables and settings name."""
    scan.trust(ssl.get_default_verify_paths().openssl_cafile)
    scan.trust(certifi.where())
    for path in {scan.env.get(name) for name in (*_ALWAYS_SET, *_ONLY_IF_SET)}:
        scan.trust(path)
    certificates = dict.fromkeys(_CERTIFICATE.findall("\n".join(scan.authorities)))
    return "".join(f"{certificate}\n" for certificate in certificates)


def variables(scan: ConfigScan) -> dict[str, str]:
    """Return the variables that lead cells' tools to the bundle."""
    names = [*_ALWAYS_SET, *(name for name in _ONLY_IF_SET if name in scan.env)]
    return dict.fromkeys(names, scan.bundle_path)


def tls_settings(scan: ConfigScan, host: str) -> ssl.SSLContext:
    """Return the user's TLS settings for a host. This blocks, and raises `OSError`."""
    try:
        context = network.trust(network.certificates(scan.env))
    except UsageError as error:
        raise ConnectionError(str(error)) from None
    if scan.certificates:
        context.load_verify_locations(cadata=scan.certificates)
    if host in scan.unverified:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if host in scan.client_certificates:
        context.load_cert_chain(*scan.client_certificates[host], password="")
    return context

"""A certificate authority of the session's own, whose key is only ever in the host's memory."""

import datetime
import functools
import ipaddress
import secrets
import ssl
import tempfile

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

_PEM = serialization.Encoding.PEM
_BACKDATED_BY = datetime.timedelta(days=1)
_VALID_FOR = datetime.timedelta(days=365)


class Authority:
    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name.from_rfc4514_string(f"CN=Whorl sandbox {secrets.token_hex(4)}")
        self.context_for = functools.cache(self._make_context)
        signs_certificates = x509.KeyUsage(
            digital_signature=True,
            key_cert_sign=True,
            crl_sign=True,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        may_issue = x509.BasicConstraints(ca=True, path_length=0)
        self.certificate = self._issue(self._name, self._key, may_issue, signs_certificates).decode()
        """As PEM."""

    def _make_context(self, host: str) -> ssl.SSLContext:
        """Return the TLS settings with which to answer a cell in the name of a host."""
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = self._issue(
            x509.Name.from_rfc4514_string("O=Whorl sandbox"),
            key,
            x509.SubjectAlternativeName([_general_name(host)]),
            x509.BasicConstraints(ca=False, path_length=None),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        # `ssl` loads keys only from files, so this one is encrypted, with a password that is then forgotten.
        password = secrets.token_hex(32).encode()
        encryption = serialization.BestAvailableEncryption(password)
        with tempfile.NamedTemporaryFile() as file:
            file.write(key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, encryption))
            file.write(certificate)
            file.flush()
            context.load_cert_chain(file.name, password=password)
        return context

    def _issue(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *uses: x509.ExtensionType) -> bytes:
        """Return a signed certificate, as PEM."""
        now = datetime.datetime.now(datetime.UTC)
        builder = x509.CertificateBuilder(self._name, subject, key.public_key(), x509.random_serial_number())
        builder = builder.not_valid_before(now - _BACKDATED_BY).not_valid_after(now + _VALID_FOR)
        # Strict verification, which is Python's default from 3.13, asks for both identifiers.
        own = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        issuers = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        for extension in (own, issuers, *uses):
            is_critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
            builder = builder.add_extension(extension, is_critical)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)

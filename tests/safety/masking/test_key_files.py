"""No part of a private key in the project is shown, even if the whole key never was."""

import base64
import json
import re

import pytest
from cryptography.hazmat.primitives import serialization as formats
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

pytestmark = pytest.mark.warm

MARKER = "[redacted key]"
PLAIN = formats.NoEncryption()


def pem(key, form=formats.PrivateFormat.PKCS8, encryption=PLAIN):
    return key.private_bytes(formats.Encoding.PEM, form, encryption).decode()


def curve():
    return ec.generate_private_key(ec.SECP256R1())


def test_parts_of_key_files_are_masked_and_public_keys_are_not(whorl):
    pair, ssh = rsa.generate_private_key(65537, 2048), ed25519.Ed25519PrivateKey.generate()
    locked = pem(curve(), formats.PrivateFormat.TraditionalOpenSSL, formats.BestAvailableEncryption(b"word"))
    files = {
        "key.pem": pem(pair),
        "deep/er/server.key": pem(curve()).replace("\n", "\r\n"),
        "odd": pem(ssh, formats.PrivateFormat.OpenSSH),
        "one-line.pem": pem(ed25519.Ed25519PrivateKey.generate()),
        "service-account.json": json.dumps({"private_key": pem(curve())}),
        "locked.pem": locked,
    }
    public = pair.public_key().public_bytes(formats.Encoding.PEM, formats.PublicFormat.SubjectPublicKeyInfo)
    public += ssh.public_key().public_bytes(formats.Encoding.OpenSSH, formats.PublicFormat.OpenSSH)
    files["key.pem"] += public.decode()[: public.index(b"ssh-ed")]
    files["later.b64"] = base64.b64encode(pem(curve()).encode()).decode()
    for name, text in (files | {"public.pem": public.decode()}).items():
        (whorl.project / name).parent.mkdir(parents=True, exist_ok=True)
        (whorl.project / name).write_text(text, newline="")
    *results, shown = whorl.cells(
        "!sed -n 22,25p key.pem",
        "!head -c 300 key.pem",
        "!cut -c 20-40 key.pem | sed -n 9,12p",
        "open('key.pem').read()[700:790]",
        "!tail -n 3 deep/*/*.k*",
        "!sed -n 4,5p odd | cut -c 3-",
        "!tail -c 60 one-line.pem",
        "!tail -c 150 service-*",
        "!tail -n 3 locked.pem",
        "!echo first; sleep 0.1; base64 -d later.b64 > made; sed -n 3p made",
        "!cat public.pem",
    )
    for result in results:
        assert MARKER in result and not re.search(r"[A-Za-z0-9+/]{15}", result.replace("A" * 4, " ")), result
    assert shown == public.decode()

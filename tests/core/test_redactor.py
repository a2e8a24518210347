import base64
import json
from pathlib import Path
from urllib.parse import quote, quote_plus

import psutil
import pytest

import whorl
from whorl.core.secrets import stores
from whorl.core.secrets.redactor import Redactor

MARKER = "[redacted key]"
SECRET = "madeUpPg9Wd4Ny6Ck1"


def redactor_for(folder, **env):
    redactor = Redactor.for_session({"HOME": str(folder), **env}, folder)
    redactor.refresh()
    return redactor


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("SMTP_PASS", "hunter2", "hunter2"),
        ("PGPASSWORD", "correct horse battery staple", "correct horse battery staple"),
        ("MYSQL_PWD", "xKqPzLmWvB", "xKqPzLmWvB"),
        (
            "npm_config__authToken",
            "123e4567-e89b-12d3-a456-426614174000",
            "123e4567-e89b-12d3-a456-426614174000",
        ),
        ("AUTH_HEADER", f"Bearer {SECRET}", SECRET),
        ("SIGNING_KEY", "4f2a9c1b7d3e5f60", "4f2a9c1b7d3e5f60"),
        ("REDIS_URL", "redis://:p%40ss-w0rd@cache.invalid", "p@ss-w0rd"),
        ("SENTRY_DSN", f"https://{SECRET}00@sentry.invalid/1", f"{SECRET}00"),
        ("CONNECTION", f"Server=db.invalid;Password={SECRET};Pooling=true", SECRET),
        ("SLACK_WEBHOOK_URL", f"https://hooks.invalid/services/T1/{SECRET}", SECRET),
        ("SERVICE_ACCOUNT", json.dumps({"type": "account", "client_secret": SECRET}), SECRET),
    ],
)
def test_a_secret_is_known_by_its_name_or_its_place(tmp_path, name, value, secret):
    assert redactor_for(tmp_path, **{name: value}).mask_known(f"<{secret}>") == f"<{MARKER}>"


def test_ordinary_values_are_not_secrets(tmp_path):
    ordinary = {
        "DB_PASSWORD": "postgres",
        "SECRET_KEY": "development",
        "API_KEY": "your-api-key-goes-here",
        "MAX_TOKENS": "100000",
        "TOKEN_FILE": "config/token-1.json",
        "SSH_AUTH_SOCK": "/tmp/ssh-Xk3Lq9Zr2Mv8/agent.1",
        "GIT_AUTHOR_NAME": "Ada Lovelace 2nd",
        "GIT_CONFIG_KEY_0": "safe.directory",
        "AUTH_MODE": "oauth2",
        "TOKENIZER": "cl100k_base",
        "TOKEN_ISSUER": "auth0.example.test",
        "SECRET_MANAGER_PROJECT": "acme-prod-1",
        "GOOGLE_APPLICATION_CREDENTIALS": "config/service-account.json",
        "POSTGRES_DB": "shop_app1",
        "POSTGRES_PASSWORD": "shop_app1",
        "BROKER_URL": "amqp://guest01:guest01@localhost",
        "STRIPE_PUBLISHABLE_KEY": "pk_test_4Hs8Qe2Ux6Jn1Bv5",
        "DATABASE_URL": "postgres://postgres:postgres@localhost/app",
        "RELEASE": "4f2a9c1b7d3e5f60718293a4b5c6d7e8f9012345",
        "ADMIN_PASSWORD": "${FROM_THE_VAULT}",
    }
    (tmp_path / ".env").write_text("".join(f'{name}="{value}"\n' for name, value in ordinary.items()))
    text = "\n".join(ordinary.values())
    assert redactor_for(tmp_path, **ordinary).mask(text) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_env_file_is_read_as_people_write_it(tmp_path, encoding):
    written = [
        "A_TOKEN=first-pw-1",
        "export B_SECRET = 'second pw 2' # note",
        "not a binding",
        '# OLD_PASSWORD="third-pw-3"',
        'PRIVATE_KEY="-----BEGIN KEY-----\nMIIq7Hd2Lx9Vc4Rb8Tn1\n-----END KEY-----"',
        f"MAILER={SECRET}",
        "C_PASS=für-mich-4",
        'D_PASS="unclosed-5',
    ]
    (tmp_path / ".env").write_text("\n".join(written), encoding, newline="\r\n")
    redactor = redactor_for(tmp_path)
    secrets = ["first-pw-1", "second pw 2", "third-pw-3", "MIIq7Hd2Lx9Vc4Rb8Tn1", SECRET, "für-mich-4"]
    assert {redactor.mask_known(secret) for secret in (*secrets, "unclosed-5")} == {MARKER}


def test_a_known_secret_is_found_in_its_common_encodings():
    secret = "pä ss/\"w'0rd\\+&x"
    redactor = Redactor.of([secret])
    spellings = [repr(secret), repr(secret.encode()), json.dumps(secret), json.dumps(json.dumps(secret))]
    spellings += [quote(secret), quote_plus(secret), quote(quote(secret))]
    spellings += [base64.b64encode(f"{user}:{secret}!".encode()).decode() for user in ("a", "ab", "abc")]
    assert [spelling for spelling in spellings if not redactor.holds(spelling)] == []
    assert not redactor.holds("pä ss")


def test_a_short_password_is_masked_only_as_a_whole_word():
    assert Redactor.of(["abc123"]).mask_known("abc123 9fabc123e0") == f"{MARKER} 9fabc123e0"


def test_what_is_masked_of_a_cut_key_tells_nothing_about_the_rest():
    redactor = Redactor.of([SECRET])
    assert {redactor.mask_known(f"{SECRET[:12]}{guess}zz ok") for guess in "Nx7"} == {f"{MARKER} ok"}


def test_a_private_key_is_masked_even_with_numbered_lines():
    body = [base64.b64encode(bytes(range(start, start + 48))).decode() for start in (1, 60, 120)]
    key = ["-----BEGIN RSA PRIVATE" + " KEY-----", *body, "-----END RSA PRIVATE" + " KEY-----"]
    for text in ("\n".join(key), json.dumps("\n".join(key)), "\n".join(f"7: {line}" for line in key)):
        masked = Redactor().mask(text)
        assert MARKER in masked and not any(line in masked for line in body)


def test_source_code_hashes_and_identifiers_print_unchanged():
    sources = [path.read_text() for path in Path(whorl.__file__).parent.rglob("*.py")]
    digest = base64.b64encode(bytes(range(100, 164))).decode()
    sources.append(f'"integrity": "sha512-{digest}", id 123e4567-e89b-12d3-a456-426614174000')
    sources.append("commit 4f2a9c1b7d3e5f60718293a4b5c6d7e8f9012345\npassword = 'hunter2hunter2'")
    redactor = Redactor()
    assert [source[:80] for source in sources if redactor.mask(source) != source] == []


def test_the_stores_follow_the_variables_that_move_them(tmp_path):
    env = {"HOME": str(tmp_path), "XDG_CONFIG_HOME": "/c", "KUBECONFIG": "/k/a:/k/b", "HF_HOME": "~/hub"}
    found = set(stores.paths(env | {"NETRC": "/dev/null", "GNUPGHOME": str(tmp_path)}))
    assert {"/c/git/credentials", "/k/a", "/k/b", f"{tmp_path}/hub/token", f"{tmp_path}/.config/gh"} <= found
    assert not {"/dev/null", str(tmp_path)} & found


def test_the_scanner_starts_again_once_it_has_ended():
    key = "SG." + "madeUp4Kd8Wq1Zr6Tn3Xb7" + "." + "Hv2Lc9Jf5Ms0Py4Ga8Ue1Qi6Ro3Dk7Nw2Bt9Cx5Zh0E"
    assert Redactor().mask(key) == MARKER
    running = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
    (scanner,) = [child for child in running if "whorl.core.secrets.scanner" in child.cmdline()[-1]]
    scanner.kill()
    assert Redactor().mask(key) == MARKER

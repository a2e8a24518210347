"""Telling a secret from an ordinary value, by its name and by how it looks."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

_SECRET_ENDINGS = ("secret", "password", "passwd", "passphrase", "token", "apikey", "secretkey")
_SECRET_WORDS = {"pass", "pwd", "pw", "credential", "credentials", "creds", "secrets"}
_KEY_WORDS = {"key", "keys", "auth", "authorization", "salt", "pepper", "pat", "cookie", "jwt", "bearer"}
"""Names with these hold ordinary values as often as not, as `SORT_KEY` and `AUTH_MODE` do."""
_PUBLIC_WORDS = {"public", "publishable", "pub"}
_DESCRIBING_WORDS = {
    *("file", "path", "dir", "name", "type", "url", "uri", "endpoint", "host", "domain", "user", "username"),
    *("ttl", "expiry", "expires", "expiration", "timeout", "lifetime", "algorithm", "prefix", "command"),
    *("cmd", "region", "arn", "version", "sock", "backend", "provider", "email", "length", "pattern"),
    *("project", "bucket", "table", "location", "issuer", "audience", "scope", "scopes", "field"),
    *("hasher", "encoding", "encryption", "format", "template", "model", "mode", "method", "policy"),
    *("expire", "limit", "size", "source", "process"),
}
"""A name that ends in one of these describes a secret, as `TOKEN_FILE` does, and holds none."""

_WORD_IN_NAME = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_REFERENCE = re.compile(r"\$\{.*\}|\$[A-Z_]+|\$\(.*\)|<.*>|\{.*\}|%\(.*\)s|\[.*\]|(.)\1*|\w+://.*")
_PATH = re.compile(r"(?:~|\.{1,2})/.*|/[a-z]+(?:/.*)?|/[A-Z][a-z]+/.*|[\w./-]+\.(?:json|pem|p8|p12|ya?ml)")
_TO_FILL_IN = re.compile(r"(?i)(?:\b|_)(?:your|change.?(?:me|this)|replace.?(?:me|this)|x{6})")
_WORDS_OR_NUMBER = re.compile(r"[A-Za-z]+(?:[-_. ][A-Za-z]+)*|[\d._]+[a-z]{0,2}")
_UNPRONOUNCEABLE = re.compile(r"(?:[a-z][A-Z].*){3}|(?i:[b-df-hj-np-tv-xz]{6})")
_URL_PASSWORD = re.compile(r"://(?:[^\s/:@]*:([^\s/]+)|([^\s/:@]{20,}))@")
_PARAMETER = re.compile(r"[?&; ]([\w.-]+)=([^\s&;#]+)")
_NAMED_IN_COMMAND = re.compile(
    r"""(?<![\w.-])(?=(--[\w-]+(?= )|[\w.-]+(?==)).(?:"([^"]+)"|'([^']+)'|([^\s"';&|]+)))"""
)
"""An assignment or a long option, and its value."""
_NAMES_AN_ACCOUNT = re.compile(r"(?i)(?:user|name|database|(?:^|_)db|project)$")
_URL_ACCOUNT = re.compile(r"://([^\s/:@]+):[^\s/]+@")
_WEB_ADDRESS_WITH_PASSWORD = re.compile(r"https?://[^\s/:@]*:[^\s/]+@")
_SECRET_HEADER = re.compile(r"(?i)auth|key|token|secret|passw|credential|cookie|signature")
_SECRET_SETTING = re.compile(r"(?i)auth|key|token|secret|passw|credential|cookie|(?<![a-z])pat(?![a-z])")
_JSON_MEMBER = re.compile(r'"([\w.-]+)"\s*:\s*"([^"]+)"')


def is_key(value: str) -> bool:
    """Tell whether a provider's key is worth masking. Placeholders such as `ollama` or `EMPTY` are not."""
    return len(value) >= 20 or (len(value) >= 8 and (_has_letter_and_digit(value) or value.startswith("sk-")))


def is_password(value: str) -> bool:
    """Tell whether a password is worth masking. Masking a word such as `postgres` would spoil other text."""
    if len(value) < 6 or _REFERENCE.fullmatch(value) or _PATH.fullmatch(value):
        return False
    if looks_random(value):
        return True
    if _TO_FILL_IN.search(value):
        return False
    if _WORDS_OR_NUMBER.fullmatch(value):
        return len(value) >= 16 or bool(_UNPRONOUNCEABLE.search(value))
    return True


def looks_random(value: str, length: int = 10) -> bool:
    """Tell whether a value has a run of `length` letters and digits that no person would choose."""
    runs = re.findall(rf"[A-Za-z0-9]{{{length},}}", value)
    return any(len(re.findall(r"\d[A-Za-z]|[A-Za-z]\d|[a-z][A-Z](?![a-z]{2})", run)) >= 2 for run in runs)


def is_secret_name(name: str) -> bool:
    """Tell whether a variable or a field of this name is likely to hold a secret."""
    return _names_password(name) or _names_key(name)


def is_secret_header(name: str) -> bool:
    """Tell whether a header that the user has set for a provider may hold a secret."""
    return _SECRET_HEADER.search(name) is not None


def is_secret_setting(name: str) -> bool:
    """Tell whether a variable, header or option that the user has set for an MCP server may hold a secret."""
    return _SECRET_SETTING.search(name) is not None


def secrets_of(name: str, value: str) -> Iterator[str]:
    """Yield the secrets in a named value: itself, or parts of it such as the password in an address."""
    value = value.strip()
    if _is_secret(name, value):
        yield value
        if scheme := re.fullmatch(r"(?i)(?:bearer|basic|token) +(\S{8,})", value):
            yield scheme[1]
    yield from url_passwords(value)
    if "webhook" in name.lower() and "://" in value:
        yield from (part for part in value.split("/")[3:] if looks_random(part, 16))
    for inner_name, inner_value in (*_PARAMETER.findall(value), *_JSON_MEMBER.findall(value)):
        if _is_secret(inner_name, inner_value):
            yield inner_value.replace("\\n", "\n").strip()


def in_command(command: str) -> Iterator[str]:
    """Yield the secrets that a command line spells out, as in `DB_PASSWORD=...` or `--token ...`."""
    yield from url_passwords(command)
    for name, *spellings in _NAMED_IN_COMMAND.findall(command):
        value = "".join(spellings)
        if not value.startswith("-"):
            yield from secrets_of(name, value)


def account_names(variables: Iterable[tuple[str, str]]) -> set[str]:
    """Return the names of users, databases and projects. A password that repeats one is no secret."""
    names = set()
    for name, value in variables:
        names.update(_URL_ACCOUNT.findall(value))
        if _NAMES_AN_ACCOUNT.search(name):
            names.add(value)
    return {name for name in names if not looks_random(name)}


def url_passwords(text: str) -> Iterator[str]:
    """Yield the password of each address in a text, as written and decoded. A token may stand alone there."""
    for password, token in _URL_PASSWORD.findall(text):
        if is_password(unquote(password)) or looks_random(token):
            yield password or token
            yield unquote(password or token)


def holds_a_password(text: str) -> bool:
    """Tell whether a text has an address with any password, or with a token alone."""
    return bool(_WEB_ADDRESS_WITH_PASSWORD.search(text)) or any(url_passwords(text))


def _is_secret(name: str, value: str) -> bool:
    if _names_password(name):
        return is_password(value)
    is_long = len(value) >= 16 and _has_letter_and_digit(value)
    return _names_key(name) and is_password(value) and (is_long or looks_random(value, 8))


def _names_password(name: str) -> bool:
    words = _significant_words(name)
    is_api_key = "key" in words and not {"api", "access", "private"}.isdisjoint(words)
    return is_api_key or any(word in _SECRET_WORDS or word.endswith(_SECRET_ENDINGS) for word in words)


def _names_key(name: str) -> bool:
    return any(word in _KEY_WORDS or word.endswith("key") for word in _significant_words(name))


def _significant_words(name: str) -> list[str]:
    """Return the words of a name, or none if they show that it holds no secret."""
    words = [word.lower() for word in _WORD_IN_NAME.findall(name)]
    if not words or words[-1] in _DESCRIBING_WORDS or not _PUBLIC_WORDS.isdisjoint(words):
        return []
    return [] if words == ["pwd"] and name.isupper() else words


def _has_letter_and_digit(value: str) -> bool:
    return bool(re.search(r"\d", value) and re.search(r"[A-Za-z]", value))

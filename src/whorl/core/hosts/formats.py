"""Reading package tools' settings files, each as pairs of a dotted, lower-case key and a text."""

import configparser
import re
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

from whorl.core import size_limits
from whorl.core.errors import UsageError
from whorl.core.text import clip, decode, unix_lines

Pairs = Iterator[tuple[str, str]]
Format = Callable[[str], Pairs]

_ASSIGNMENT = re.compile(r"""\s*(?:export\s+)?("[^"]*"|[^\s=]+)\s*[=\s]\s*(.*)""")
_COMMENT = re.compile(r"(?:^|\s)[#;].*")
_GIT_SECTION = re.compile(r'\s*\[\s*([\w.-]+)\s*(?:"((?:[^"\\]|\\.)*)")?\s*\]')
_GRADLE_REPOSITORY = re.compile(r"""\bmaven\s*[({][^}]{0,500}?["'](https?://[^"']+)""")


def read(path: Path, parse: Format) -> list[tuple[str, str]]:
    """Return a file's pairs, or none if it is missing. Raises `UsageError` if it cannot be read."""
    try:
        return list(parse(unix_lines(decode(size_limits.read(path, size_limits.MIB)))))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, SyntaxError, RecursionError, configparser.Error) as error:
        # Only the place of the fault is shown, since the line itself may hold a password.
        line = re.search(r"line:? +(\d+)", clip(str(error), 2000))
        where = f" at line {line[1]}" if line else ""
        raise UsageError(f"{path} is malformed{where}.") from None


def ini(text: str) -> Pairs:
    parser = configparser.RawConfigParser(strict=False, default_section="")
    parser.read_string(text)
    for section in parser.sections():
        for key, value in parser.items(section):
            yield f"{section}.{key}".lower(), value


def toml(text: str) -> Pairs:
    return _flatten("", tomllib.loads(text))


def yaml(text: str) -> Pairs:
    import yaml as library  # slow to load

    try:
        return _flatten("", library.load(text, library.BaseLoader))
    except library.YAMLError as error:
        raise ValueError(str(error)) from None


def lines(text: str) -> Pairs:
    """Read `key=value` or `key value` lines, as in `.npmrc`, `.yarnrc` and `requirements.txt`."""
    for line in text.replace("\\\n", " ").splitlines():
        if match := _ASSIGNMENT.fullmatch(_COMMENT.sub("", line)):
            yield match[1].strip('"').lower(), match[2].strip().strip("\"'")


def maven(text: str) -> Pairs:
    """Read the addresses of repositories, mirrors and proxies in `settings.xml` or `pom.xml`."""
    for element in ElementTree.fromstring(text.lstrip()).iter():
        kind = element.tag.rpartition("}")[2]
        fields = {child.tag.rpartition("}")[2]: (child.text or "").strip() for child in element}
        if kind in ("mirror", "repository", "pluginRepository", "snapshotRepository"):
            yield "url", fields.get("url", "")
        elif kind == "proxy" and fields.get("active") != "false":
            yield "proxy", _proxy_url(fields, "username")


def gradle_properties(text: str) -> Pairs:
    values = {key: value.replace("\\:", ":") for key, value in lines(text)}
    yield "url", values.get("distributionurl", "")
    for scheme in ("https", "http"):
        prefix = f"systemprop.{scheme}.proxy"
        fields = {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}
        if "host" in fields:
            yield "proxy", _proxy_url(fields, "user")


def gradle_script(text: str) -> Pairs:
    code = re.sub(r"(?m)^\s*//.*", "", text)
    return (("url", url) for url in _GRADLE_REPOSITORY.findall(code))


def git_config(text: str) -> Pairs:
    """Read git's settings, without included files. The middle of a key keeps its case, as in git."""
    section = ""
    for line in text.replace("\\\n", "").splitlines():
        if header := _GIT_SECTION.match(line):
            section = header[1].lower() + (f".{header[2]}" if header[2] else "")
            line = line[header.end() :]
        key, is_set, value = _COMMENT.sub("", line).partition("=")
        if is_set:
            yield f"{section}.{key.strip().lower()}", value.strip().replace('"', "")


def _proxy_url(fields: dict[str, str], user_field: str) -> str:
    user, password = (quote(fields.get(name, ""), safe="") for name in (user_field, "password"))
    login = f"{user}:{password}@" if user else ""
    return f"http://{login}{fields.get('host', '')}:{fields.get('port') or 8080}"


def _flatten(key: str, value: Any, seen: set[int] | None = None) -> Pairs:
    seen = set() if seen is None else seen
    if isinstance(value, str):
        yield key.removeprefix("."), value
    elif isinstance(value, dict | list) and id(value) not in seen:  # YAML can repeat a part without end
        seen.add(id(value))
        members = value.items() if isinstance(value, dict) else (("", item) for item in value)
        for name, member in members:
            yield from _flatten(f"{key}.{name}".lower() if name else key, member, seen)

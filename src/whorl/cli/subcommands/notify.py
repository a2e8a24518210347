"""`whorl notify`."""

import contextlib
import logging
import shutil
import sys
from pathlib import Path

from whorl.cli.arguments import Parser
from whorl.core import settings
from whorl.core.errors import UsageError
from whorl.core.home import Home
from whorl.core.secrets import notify_urls
from whorl.core.secrets.redactor import Redactor
from whorl.core.text import count, encodable, escaped_controls
from whorl.features.notifications import outbox, sender

_EXAMPLE = "whorl notify add ntfy://YOUR-TOPIC"
_SERVICES = "https://appriseit.com/services/"
_TEST = sender.Message("Whorl: Test", "This is where Whorl tells you that a session has ended or needs you.")
_TIME_TO_REPLY = 15


def run(words: list[str], home: Home) -> int:
    parser = Parser(
        prog="whorl notify",
        description="Choose where Whorl tells you that a session has ended or needs you.\n"
        f"For example: {_EXAMPLE}\n"
        f"The URLs are Apprise's: {_SERVICES}",
    )
    parser.add_argument("action", nargs="?", default="list", choices=["add", "list", "remove", "test"])
    parser.add_argument("url", nargs="?", metavar="URL", help="or its number in the list; - reads stdin")
    options = parser.parse(words)
    url = (sys.stdin.readline() if options.url == "-" else options.url or "").strip()
    if options.action in ("add", "remove") and not url:
        parser.error(f"{options.action} needs a URL")
    home.create()
    own = list(settings.read(home.settings).get("notify", ()))
    if options.action == "add":
        return _add(home, own, url)
    urls = list(settings.load(home, Path.cwd(), {}, _warn).notify)
    chosen = [_named(urls, url)] if url else urls
    if options.action == "remove":
        return _remove(home, own, chosen[0])
    if not urls:
        print(f"Whorl has nowhere to send notifications.\nAdd one with, for example: {_EXAMPLE}")
        return int(options.action == "test")
    if options.action == "test":
        results = [_test(each) for each in chosen]
        return 0 if all(results) else 1
    for each in chosen:
        unsent = len(sender.waiting(outbox.folder_for(home, each)))
        source = "" if each in own else "  (this project's)"
        backlog = f"  {count(unsent, 'message')} not yet accepted" if unsent else ""
        print(f"{urls.index(each) + 1}  {notify_urls.shown(each)}{source}{backlog}")
    return 0


def _add(home: Home, own: list[str], url: str) -> int:
    shown = notify_urls.shown(url)
    if encodable(url) != url or sender.service(url) is None:
        raise UsageError(f"Apprise cannot use that URL ({shown}). Each service's form is at {_SERVICES}")
    if url in own:
        print(f"{shown} is already in the list.")
        return 0
    with contextlib.suppress(FileNotFoundError):
        home.settings.chmod(0o600)
    settings.save(home, "notify", [*own, url])
    print(f"Added {shown} To try it: whorl notify test")
    return 0


def _remove(home: Home, own: list[str], url: str) -> int:
    if url not in own:
        raise UsageError("That URL is this project's. Remove it from .whorl/settings.json.")
    settings.save(home, "notify", [other for other in own if other != url])
    shutil.rmtree(outbox.folder_for(home, url), ignore_errors=True)
    print(f"Removed {notify_urls.shown(url)}")
    return 0


def _named(urls: list[str], name: str) -> str:
    """Return the URL that is given whole, by its number, or as `list` shows it."""
    found = [url for number, url in enumerate(urls, 1) if name in (url, str(number), notify_urls.shown(url))]
    if len(found) != 1:
        raise UsageError("Give one URL that was added, or its number in `whorl notify list`.")
    return found[0]


def _test(url: str) -> bool:
    """Send a message, and print how that went, with Apprise's complaints."""
    complaints = _Complaints(logging.WARNING)
    logger = logging.getLogger("apprise")
    logger.addHandler(complaints)
    is_sent = sender.send(url, _TEST, _TIME_TO_REPLY)
    logger.removeHandler(complaints)
    if is_sent:
        print(f"Sent to {notify_urls.shown(url)}")
    else:
        why = Redactor.of(notify_urls.secrets_of(url)).mask_known(complaints.latest)
        _warn(f"Not sent to {notify_urls.shown(url)} {why}")
    return is_sent


class _Complaints(logging.Handler):
    latest = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.latest = record.getMessage()


def _warn(text: str) -> None:
    print(escaped_controls(text), file=sys.stderr)

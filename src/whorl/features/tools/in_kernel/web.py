"""`webfetch()`. The host makes the request, and the kernel turns the page into text."""

import contextlib
import re
import threading
from concurrent.futures import Future

from whorl.core.errors import WhorlError
from whorl.core.text import decode, encoding_of
from whorl.features.tools import stubs
from whorl.kernel.inside.functions.calling import checked
from whorl.kernel.inside.functions.pending import Pending
from whorl.kernel.inside.link import link


@checked
def webfetch(url: str) -> Pending[str]:
    """`await webfetch(url)`: a page as Markdown, or any other text as it is. Keep it in a variable.

    Example:
        page = await webfetch("https://example.com/guide")
        print(page[:2000])
    """
    future = Future[str]()
    answer = link.call(stubs.fetch(url), blocking=False)

    def work() -> None:
        try:
            future.set_result(_as_text(url, *answer.result()))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return Pending("webfetch(...)", future)


def _as_text(url: str, body: bytes, kind: str, charset: str | None) -> str:
    if kind in ("text/html", "application/xhtml+xml"):
        import bs4
        import markdownify

        soup = bs4.BeautifulSoup(body, "html.parser", from_encoding=charset)
        for tag in soup(["script", "style", "noscript", "template", "svg"]):
            tag.decompose()
        markdown = markdownify.MarkdownConverter(heading_style="atx").convert_soup(soup)
        return re.sub(r"\n{3,}", "\n\n", markdown).strip()
    if kind == "application/pdf" or encoding_of(body) is None:
        raise WhorlError(f"{url} is {kind}, and not text. Download it with curl.")
    with contextlib.suppress(LookupError):
        return body.decode(charset, "replace") if charset else decode(body)
    return decode(body)

"""`webfetch()`. It runs in the kernel, so that the sandbox's network is its network."""

import contextlib
import re
import threading
from concurrent.futures import Future

from whorl.errors import WhorlError
from whorl.kernel.api.calling import checked
from whorl.kernel.api.pending import Pending
from whorl.kernel.inside.link import link
from whorl.text import decode, sniff


@checked
def webfetch(url: str) -> Pending[str]:
    """`await webfetch(url)`: a page as Markdown, or any other text as it is. Keep it in a variable."""
    future, reader = Future[str](), link.call("web.reader", {}).result()

    def work() -> None:
        try:
            future.set_result(_fetch(reader.replace("{url}", url)))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return Pending("webfetch(...)", future)


def _fetch(url: str) -> str:
    from urllib.parse import quote

    from whorl import web

    page = web.request(quote(url.strip(), safe="%/:?#[]@!$&'()*+,;="), {})
    if page.kind in ("text/html", "application/xhtml+xml"):
        import bs4
        import markdownify

        soup = bs4.BeautifulSoup(page.body, "html.parser", from_encoding=page.charset)
        for tag in soup(["script", "style", "noscript", "template", "svg"]):
            tag.decompose()
        return re.sub(
            r"\n{3,}", "\n\n", markdownify.MarkdownConverter(heading_style="atx").convert_soup(soup)
        ).strip()
    if page.kind == "application/pdf" or sniff(page.body)[0] is None:
        raise WhorlError(f"{url} is {page.kind}, and not text. Download it with curl.")
    with contextlib.suppress(LookupError):
        return page.body.decode(page.charset, "replace") if page.charset else decode(page.body)
    return decode(page.body)

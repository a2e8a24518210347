"""`whorl model list`: the models that Whorl knows of, with their context windows and prices."""

import asyncio
import os
import sys

import msgspec

from whorl.cli.arguments import Parser
from whorl.core.home import Home
from whorl.core.text import escaped_controls
from whorl.models.catalog import Catalog
from whorl.models.embedded.servers import LocalServers
from whorl.models.search import FoundModel
from whorl.models.transport import Transport

_HEADINGS = ("MODEL", "CONTEXT", "INPUT", "OUTPUT", "CACHE READ", "CACHE WRITE", "")


def run(words: list[str], home: Home) -> int:
    parser = Parser(prog="whorl model", description="List models. A model that is not listed works too.")
    parser.add_argument("action", choices=["list"])
    parser.add_argument("search", nargs="*", help="words that the name must hold")
    parser.add_argument("--json", action="store_true")
    options = parser.parse(words)
    home.create()
    models = asyncio.run(_search(home, " ".join([*options.search, *options.literal])))
    if options.json:
        print(msgspec.json.encode(models).decode())
    elif models:
        rows = [_HEADINGS, *map(_row, models)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for name, *figures, remark in rows:
            print("  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), remark]).rstrip())
        print("\nPrices are in USD per million tokens.")
    else:
        print(
            "No listed model matches. One that is not listed still works: --model PROVIDER/ID",
            file=sys.stderr,
        )
    return 0


async def _search(home: Home, query: str) -> list[FoundModel]:
    """Search, after asking the provider that the first word names, or with no words the usual one."""
    transport = Transport()
    try:
        catalog = Catalog(home, os.environ, transport, LocalServers(home.weights), idle_timeout=0)
        words = query.casefold().split()
        await catalog.read_list(words[0].partition("/")[0] if words else catalog.usual_provider() or "")
        return await catalog.search(query)
    finally:
        await transport.close()


def _row(model: FoundModel) -> tuple[str, ...]:
    window = f"{model.context_window:,}" if model.context_window else "unknown"
    rates = ["unknown", "unknown", "unknown", "unknown"]
    remarks = [] if model.ready else ["no key"]
    if price := model.price:
        given = (price.input, price.output, price.cache_read, price.cache_write)
        rates = ["-" if rate is None else f"{rate:g}" for rate in given]
        if price.tiers:
            remarks.append(f"other rates above {min(tier.above for tier in price.tiers):,}")
    return escaped_controls(model.name), window, *rates, "; ".join(remarks)

"""Searching a provider's models by name, with the list prices that apply to them."""

import re
import time
from collections.abc import Iterator

from msgspec import Struct

from whorl.models.lists.server import ModelList
from whorl.models.offers import Offer
from whorl.models.prices import PriceBook
from whorl.models.providers import Provider
from whorl.models.spec import Price


class FoundModel(Struct, frozen=True, rename="camel"):
    """A model that a search found. What is not known is None."""

    name: str
    provider: str
    id: str
    context_window: int | None
    price: Price | None
    ready: bool
    """Its provider has a key, or needs none."""


def price_table(provider: Provider, book: PriceBook) -> str:
    """Return the name of the price table for a provider, or "". A ChatGPT plan has no list prices."""
    if provider.config.prices or provider.preset.sign_in == "chatgpt":
        return provider.config.prices or ""
    is_elsewhere = provider.has_url and (provider.is_moved or not provider.preset.prices)
    return (book.table_at(provider.url) if is_elsewhere else None) or provider.preset.prices or ""


def matching_models(
    provider: Provider, book: PriceBook, served: ModelList, ready: bool, words: list[str]
) -> Iterator[FoundModel]:
    table = price_table(provider, book)
    models = {name.casefold(): (name, book.find(table, name)) for name in provider.named_models}
    if served.offers:
        for offer in served.offers.values():
            if offer.is_for_chat:
                models.setdefault(offer.id.casefold(), (offer.id, book.find(table, offer.id)))
    elif table == provider.preset.prices and (ready or words):
        for model in book.models(table):
            if model.is_current and re.search(provider.preset.lists, model.id):
                models.setdefault(model.id.casefold(), (model.id, model))
    for model_id, listed in models.values():
        name = f"{provider.name}/{model_id}"
        stated = provider.fields(model_id)
        if all(word in f"{name} {stated.name or ''}".casefold() for word in words):
            offer = served.find(model_id) or Offer()
            window = provider.window(model_id, offer, listed.context_window if listed else None)
            price = provider.price(model_id, (listed.price(time.time()) if listed else None) or offer.price)
            yield FoundModel(name, provider.name, model_id, window, price, ready)

"""Entries as `watch` and `page` send them to a client that asks for items."""

import json

from whorl.agent.describing import Describer
from whorl.client import items
from whorl.core.log.entries import Entry, Input, Notice, Queued
from whorl.core.log.timetable import Scheduled

_SIGNS_OF_USE = (Queued, Input, Notice, Scheduled)


def logged(entry: Entry, describer: Describer) -> bytes:
    """Return the JSON that takes the place of an entry's line."""
    item = items.Logged(entry.id, entry.parent, describer.item_for(entry), isinstance(entry, _SIGNS_OF_USE))
    return json.dumps(items.encode(item), default=str).encode()

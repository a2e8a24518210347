"""Asking a running llama.cpp server about its model, its template or its tokens."""

import json
from typing import Any

from whorl.models.http import HttpClient
from whorl.models.network import Route


async def ask_server(url: str, key: str, body: object = None, idle: float = 60) -> Any:
    """Return the JSON that the server answers with. Raises `ProviderFault`, with a status if it refuses."""
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    data = json.dumps(body).encode() if body else None
    async with HttpClient().request(url, headers, data, Route(), idle, pooled=False) as response:
        return json.loads(await response.successful_text())

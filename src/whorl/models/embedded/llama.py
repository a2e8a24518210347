"""Serves a GGUF file with llama.cpp, and asks the server what the model can do."""

import asyncio
import hashlib
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
import xllamacpp

from whorl.core.errors import WhorlError
from whorl.core.events import Emit
from whorl.models.embedded import folder
from whorl.models.embedded.header import read_header
from whorl.models.embedded.protocol import Endpoint
from whorl.models.embedded.server_query import ask_server
from whorl.models.embedded.tool_mode import has_native_tools

# The whole window is allocated at the start, at 150-200 KB a token for the default models.
_MAX_CONTEXT = 16_384
_TIME_TO_LOG = 0.5
_SAMPLES = 4096
_SAMPLE_BYTES = 4096


@contextmanager
def serve(name: str, gguf: Path, cache: Path, emit: Emit) -> Iterator[Endpoint]:
    key = secrets.token_urlsafe(32)
    header = read_header(gguf)
    parameters = _parameters(gguf, header, key)
    try:
        server = xllamacpp.Server(parameters)
    except RuntimeError as error:
        time.sleep(_TIME_TO_LOG)  # llama.cpp writes its reason from another thread, and the host quotes it
        raise WhorlError(f"llama.cpp cannot load {gguf}. Download it again, or try another model.") from error
    address = server.listening_address
    properties = asyncio.run(ask_server(f"{address}/props", key))
    window = properties["default_generation_settings"]["n_ctx"]
    digest = _fingerprint(gguf)
    record = cache / "modes" / f"{digest}.json"
    reasons = _always_thinks(header)
    has_tools = asyncio.run(has_native_tools(address, key, name, reasons, record, emit))
    weights = f"weights {digest}"
    yield Endpoint(f"{address}/v1", key, name, window, has_tools, reasons, weights, _can_think(header))


def _fingerprint(gguf: Path) -> str:
    """Hash samples of the weights, close enough that every matrix has one. The whole would take seconds."""
    digest = hashlib.sha256()
    for part in map(gguf.with_name, folder.parts_of(gguf.name)):
        with part.open("rb") as file:
            size = part.stat().st_size
            digest.update(b"%d" % size)
            for offset in range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)):
                digest.update(os.pread(file.fileno(), _SAMPLE_BYTES, offset))
    return digest.hexdigest()[:16]


def _parameters(gguf: Path, header: dict[str, Any], key: str) -> Any:
    parameters = xllamacpp.CommonParams()
    parameters.model.path = str(gguf)
    parameters.hostnames = ["127.0.0.1"]
    parameters.port = 0
    parameters.api_keys = [key]
    parameters.ui = False
    parameters.endpoint_slots = False
    parameters.offline = True
    parameters.use_jinja = True
    parameters.default_template_kwargs = {"enable_thinking": "false"}
    parameters.warmup = False
    parameters.n_ctx = _context_window(header)
    parameters.cpuparams.n_threads = parameters.cpuparams_batch.n_threads = _threads()

    # One slot has the whole window. When conversations take turns, the idle ones wait in this cache.
    parameters.n_parallel = 1
    parameters.cache_prompt = True
    parameters.cache_ram_mib = min(4096, psutil.virtual_memory().total // 8 >> 20)
    # A request is cancelled only between batches, and the default 2,048 tokens can take a minute.
    parameters.n_batch = 512

    # Small models write better code when cold, but those that reason loop if they are too cold.
    parameters.sampling.temp = 0.6 if _always_thinks(header) else 0.2
    parameters.sampling.top_k = 20
    return parameters


def _can_think(header: dict[str, Any]) -> bool:
    return "enable_thinking" in header.get("tokenizer.chat_template", "")


def _always_thinks(header: dict[str, Any]) -> bool:
    return "<think>" in header.get("tokenizer.chat_template", "") and not _can_think(header)


def _context_window(header: dict[str, Any]) -> int:
    limit = os.environ.get("LLAMA_ARG_CTX_SIZE") or str(_MAX_CONTEXT)
    if not limit.isdecimal():
        raise WhorlError(f"LLAMA_ARG_CTX_SIZE is {limit!r}. Set it to a number of tokens, such as 32768.")
    trained = header.get(f"{header.get('general.architecture')}.context_length")
    return min(int(limit), trained or int(limit))


def _threads() -> int:
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    return min(cores, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else cores

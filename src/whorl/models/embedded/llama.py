"""Serves a GGUF file: chooses llama.cpp's settings for it, and finds out what the model can do."""

import contextlib
import hashlib
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil

from whorl.core import files
from whorl.core.errors import WhorlError
from whorl.models.embedded import folder
from whorl.models.embedded.base_prompts import BasePrompts
from whorl.models.embedded.engine import Options, running
from whorl.models.embedded.front import THINKING_TEMPERATURE, Front
from whorl.models.embedded.header import read_header
from whorl.models.embedded.protocol import Endpoint, Report
from whorl.models.embedded.slots import Slots
from whorl.models.embedded.tool_mode import has_native_tools

_SLOTS = 8
# The whole window is allocated at the start, at 70-200 KB a token for the default models.
_MAX_CONTEXT = 16_384
_SPARE_BYTES = 1 << 30
_SAMPLES = 4096
_SAMPLE_BYTES = 4096
_TODAY = re.compile(r"strftime_now\([^()]*\)")


async def serve(name: str, gguf: Path, cache: Path, report: Callable[[Report], None]) -> None:
    """Report the endpoint, and then serve until this is cancelled or llama.cpp ends."""
    header = read_header(gguf)
    digest = _fingerprint(gguf)
    trained = header.get(f"{header.get('general.architecture')}.context_length")
    limit = _number("LLAMA_ARG_CTX_SIZE", _MAX_CONTEXT)
    window = min(limit, trained or limit)
    reasons = _always_thinks(header)
    with _temporary_folder(cache / "slots") as saved:
        options = Options(
            gguf=gguf,
            key=secrets.token_urlsafe(32),
            slots=_SLOTS,
            capacity=window + min(window, _spare_tokens(header)),
            threads=_number("LLAMA_ARG_THREADS", _cores()),
            temperature=THINKING_TEMPERATURE if reasons else 0.2,
            template=_template_without_date(header),
            saved=saved,
        )
        async with running(options, report) as engine:
            has_tools = await has_native_tools(
                engine, name, reasons, cache / "modes" / f"{digest}.json", report
            )
            build = (await engine.ask("/props")).get("build_info")
            bases = BasePrompts(cache / "prompts", f"{digest} {build}")
            front = Front(engine, Slots(engine, _SLOTS, options.capacity, saved, bases), window)
            async with front.listening() as url:
                endpoint = Endpoint(
                    base_url=url,
                    api_key=engine.key,
                    name=name,
                    context_window=window,
                    native_tools=has_tools,
                    reasons=reasons,
                    weights=f"weights {digest}",
                    can_think=_can_think(header),
                    engine_url=engine.address,
                )
                report(endpoint)
                await engine.ended


@contextlib.contextmanager
def _temporary_folder(parent: Path) -> Iterator[Path]:
    """Yield a private folder, locked while it is in use. Delete those that killed processes have left."""
    parent.mkdir(exist_ok=True)
    for other in parent.iterdir():
        with contextlib.suppress(OSError), (other / "lock").open() as lock:
            if files.try_lock(lock.fileno()):
                shutil.rmtree(other)
    with (
        tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as own,
        open(f"{own}/unlocked", "w") as lock,
    ):
        files.try_lock(lock.fileno())
        os.rename(f"{own}/unlocked", f"{own}/lock")
        yield Path(own)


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


def _can_think(header: dict[str, Any]) -> bool:
    return "enable_thinking" in header.get("tokenizer.chat_template", "")


def _always_thinks(header: dict[str, Any]) -> bool:
    return "<think>" in header.get("tokenizer.chat_template", "") and not _can_think(header)


def _template_without_date(header: dict[str, Any]) -> str:
    """Return "" unless the template shows the date, with which no saved prompt would outlive its day."""
    template, dates = _TODAY.subn('"not given here"', header.get("tokenizer.chat_template", ""))
    return template if dates else ""


def _spare_tokens(header: dict[str, Any]) -> int:
    """Return how many tokens fit in the memory that is set aside for requests that run side by side."""
    prefix = f"{header.get('general.architecture')}."
    shape = {key.removeprefix(prefix): value for key, value in header.items()}
    try:
        width = (
            shape.get("attention.key_length") or shape["embedding_length"] // shape["attention.head_count"]
        )
        token_bytes = 4 * shape["block_count"] * shape["attention.head_count_kv"] * width
        return int(min(_SPARE_BYTES, psutil.virtual_memory().total // 16) // token_bytes)
    except (KeyError, TypeError, ZeroDivisionError):  # Its layers differ, or have no attention.
        return 0


def _number(variable: str, usual: int) -> int:
    value = os.environ.get(variable) or str(usual)
    if not value.isdecimal() or not int(value):
        raise WhorlError(f"{variable} is {value!r}. Set it to a whole number above 0, such as {usual}.")
    return int(value)


def _cores() -> int:
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    return min(cores, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else cores

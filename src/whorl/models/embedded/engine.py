"""Starts llama.cpp's server: the user's `llama-server` if there is one, or else the one in the package.

The package is built for any CPU, so on a recent one it reads at half the speed of a build that knows it.
"""

import asyncio
import contextlib
import json
import os
import shutil
import socket
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xllamacpp

from whorl.core import processes
from whorl.core.errors import WhorlError
from whorl.core.events import Emit, Status
from whorl.models.embedded import hardware
from whorl.models.embedded.server_query import ask_server
from whorl.models.provider_errors import ProviderFault

_PROGRAM = "WHORL_LLAMA_SERVER"
_TIME_TO_LOG = 0.5
_TOP_K = 20
_BATCH = 512
"""A request is cancelled only between batches, and the usual 2,048 tokens can take a minute."""
_WORTH_ADVICE = 1 << 30
"""A model of fewer bytes is fast enough with any build."""


@dataclass(frozen=True)
class Options:
    """How to serve a model. llama.cpp itself puts as many layers on a GPU as fit there."""

    gguf: Path
    key: str
    slots: int
    capacity: int
    """How many tokens the slots can hold between them."""
    threads: int
    temperature: float
    template: str
    """Replaces the model's chat template, unless it is empty."""
    saved: Path
    """The folder in which the server saves slots."""


@dataclass(frozen=True)
class Engine:
    """A running server."""

    address: str
    key: str
    ended: asyncio.Future[Any]

    async def ask(self, path: str, body: object = None) -> Any:
        # A CPU can read a long prompt for many minutes.
        return await ask_server(self.address + path, self.key, body, idle=3600)


@contextlib.asynccontextmanager
async def running(options: Options, emit: Emit) -> AsyncIterator[Engine]:
    if program := _users_program():
        async with _from_program(program, options) as engine:
            if engine:
                yield engine
                return
        emit(Status(f"{program} could not serve the model, so Whorl uses its own llama.cpp."))
    elif _PROGRAM not in os.environ and options.gguf.stat().st_size > _WORTH_ADVICE and not _has_gpu():
        advice = hardware.advice(xllamacpp.get_system_info(), Path("/"))
        if advice:
            emit(Status(advice))
    try:
        server = xllamacpp.Server(_parameters(options))
    except RuntimeError as error:
        time.sleep(_TIME_TO_LOG)  # llama.cpp writes its reason from another thread, and the host quotes it
        advice = "Download it again, or try another model."
        raise WhorlError(f"llama.cpp cannot load {options.gguf}. {advice}") from error
    yield Engine(server.listening_address, options.key, asyncio.Future())


def _users_program() -> str | None:
    named = os.environ.get(_PROGRAM)
    if named is None:
        return None if _has_gpu() else shutil.which("llama-server")
    if named and not shutil.which(named):
        raise WhorlError(f"{_PROGRAM} is {named!r}, which is no program. Give llama-server's full path.")
    return named


def _has_gpu() -> bool:
    """Return whether the package has found a GPU that it can use."""
    return any(device["type"].name.endswith("GPU") for device in xllamacpp.get_device_info())


@contextlib.asynccontextmanager
async def _from_program(program: str, options: Options) -> AsyncIterator[Engine | None]:
    """Yield the engine once it has loaded the model, or None if it is too old or cannot start."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    env = {**os.environ, "LLAMA_API_KEY": options.key}
    try:
        # In this process's group, which the host kills when this process ends.
        process = await processes.start(
            [program, *_flags(options, port)], env=env, stdout=2, stderr=2, leads="nothing"
        )
    except OSError:
        yield None
        return
    engine = Engine(f"http://127.0.0.1:{port}", options.key, asyncio.ensure_future(process.wait()))
    try:
        while not (engine.ended.done() or await _is_ready(engine)):
            await asyncio.wait([engine.ended], timeout=0.1)
        yield None if engine.ended.done() else engine
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()


async def _is_ready(engine: Engine) -> bool:
    with contextlib.suppress(ProviderFault):
        return bool(await engine.ask("/health"))
    return False


def _flags(options: Options, port: int) -> list[str]:
    """Say what `_parameters` says, on a command line."""
    values = {
        "--model": options.gguf,
        "--host": "127.0.0.1",
        "--port": port,
        "--ctx-size": options.capacity,
        "--parallel": options.slots,
        "--cache-ram": 0,
        "--slot-save-path": options.saved,
        "--batch-size": _BATCH,
        "--threads": options.threads,
        "--temp": options.temperature,
        "--top-k": _TOP_K,
        "--chat-template-kwargs": json.dumps({"enable_thinking": False}),
    }
    if options.template:
        values["--chat-template"] = options.template
    switches = ["--jinja", "--kv-unified", "--offline", "--no-webui", "--no-slots", "--no-warmup"]
    return [*switches, *(str(word) for pair in values.items() for word in pair)]


def _parameters(options: Options) -> Any:
    parameters = xllamacpp.CommonParams()
    parameters.model.path = str(options.gguf)
    parameters.hostnames = ["127.0.0.1"]
    parameters.port = 0
    parameters.api_keys = [options.key]
    parameters.n_ctx = options.capacity
    parameters.n_parallel = options.slots
    parameters.cache_ram_mib = 0
    parameters.slot_save_path = f"{options.saved}/"
    parameters.n_batch = _BATCH
    parameters.cpuparams.n_threads = parameters.cpuparams_batch.n_threads = options.threads
    parameters.sampling.temp = options.temperature
    parameters.sampling.top_k = _TOP_K
    parameters.default_template_kwargs = {"enable_thinking": "false"}
    parameters.chat_template = options.template
    parameters.use_jinja = True
    parameters.kv_unified = True
    parameters.offline = True
    parameters.ui = False
    parameters.endpoint_slots = False
    parameters.warmup = False
    return parameters

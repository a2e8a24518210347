"""Converts a safetensors checkpoint of the llama family to a quantised GGUF file, one tensor at a time."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Encoding
from msgspec import Struct
from numpy.typing import NDArray

from whorl.core.errors import WhorlError
from whorl.core.events import Emit, Progress
from whorl.models.embedded import folder
from whorl.models.embedded.vocabulary import add_vocabulary

_DTYPES = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
_BLOCK = 32
_LARGE = 2_500_000_000
"""A model with more weights than this gets four bits for each. A smaller one would lose too much."""


class _Tensor(Struct, frozen=True):
    name: str
    """In llama.cpp's scheme."""
    stored: NDArray[Any]
    """Mapped from the file. numpy has no bfloat16, so that type appears as uint16."""

    def encoding(self, is_large: bool) -> Encoding:
        """Return how to store it. llama.cpp has its fastest code for Q4_0, on both x86 and Arm."""
        if self.stored.ndim == 1:
            return Encoding.F32
        if self.stored.shape[-1] % _BLOCK:
            return Encoding.F16
        is_in_a_layer = self.name.startswith("blk.")
        return Encoding.Q4_0 if is_large and is_in_a_layer else Encoding.Q8_0

    def values(self) -> NDArray[np.float32]:
        if self.stored.dtype == np.uint16:
            widened: NDArray[np.uint32] = np.left_shift(self.stored, 16, dtype=np.uint32)
            return widened.view(np.float32)
        return self.stored.astype(np.float32)


def convert(checkpoint: Path, target: Path, name: str, emit: Emit) -> None:
    try:
        config = _with_defaults(folder.read_json(checkpoint / folder.CONFIG))
        writer = gguf.GGUFWriter(target, config["model_type"])
        tensors = [*_add_rope(writer, config, name), *_tensors(checkpoint, config, name)]
        _add_shape(writer, config, name)
        add_vocabulary(writer, checkpoint, config["vocab_size"], name)
    except KeyError as error:
        raise folder.unconvertible(name, f"its settings lack {error}") from None
    is_large = sum(tensor.stored.size for tensor in tensors) > _LARGE
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0 if is_large else gguf.LlamaFileType.MOSTLY_Q8_0)
    for tensor in tensors:
        encoding = tensor.encoding(is_large)
        block, size = gguf.GGML_QUANT_SIZES[encoding]
        length = tensor.stored.size // block * size
        writer.add_tensor_info(tensor.name, tensor.stored.shape, np.dtype("f4"), length, encoding)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    done = 0
    total = sum(tensor.stored.nbytes for tensor in tensors)
    for tensor in tensors:
        writer.write_tensor_data(gguf.quantize(_in_llama_order(tensor, config), tensor.encoding(is_large)))
        done += tensor.stored.nbytes
        emit(Progress(f"Converting {name}", done, total))
    writer.close()


def _with_defaults(config: dict[str, Any]) -> dict[str, Any]:
    heads = config["num_attention_heads"]
    defaults = {"num_key_value_heads": heads, "head_dim": config["hidden_size"] // heads, "rope_theta": 1e4}
    return defaults | {key: value for key, value in config.items() if value is not None}


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any], name: str) -> None:
    writer.add_name(name)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_rope(writer: gguf.GGUFWriter, config: dict[str, Any], name: str) -> list[_Tensor]:
    """Describes the position encoding, and returns the extra tensor that Llama 3's scaling needs."""
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    theta = rope.get("rope_theta", config["rope_theta"])
    width = config["head_dim"]
    writer.add_rope_freq_base(theta)
    writer.add_rope_dimension_count(width)
    match rope.get("rope_type", rope.get("type", "default")):
        case "default":
            return []
        case "linear":
            writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
            writer.add_rope_scaling_factor(rope["factor"])
            return []
        case "llama3":
            # Slow dimensions are stretched by the whole factor, fast ones not at all, the rest in between.
            wavelengths = 2 * math.pi * theta ** (np.arange(0, width, 2) / width)
            turns = rope["original_max_position_embeddings"] / wavelengths
            kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
            return [_Tensor("rope_freqs.weight", 1 / (kept + (1 - kept) / rope["factor"]))]
        case other:
            raise folder.unconvertible(name, f"its {other} position scaling is not supported")


def _tensors(checkpoint: Path, config: dict[str, Any], name: str) -> Iterator[_Tensor]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for part in folder.choose_safetensors(folder.list_folder(checkpoint)):
        for source, stored in _read_safetensors(checkpoint / part, name).items():
            if source.endswith(".inv_freq"):  # Older checkpoints store what llama.cpp computes.
                continue
            renamed = names.get_name(source, try_suffixes=(".weight", ".bias"))
            if not renamed:
                raise folder.unconvertible(name, f"llama has no tensor {source}")
            yield _Tensor(renamed, stored)


def _read_safetensors(path: Path, name: str) -> dict[str, NDArray[Any]]:
    try:
        data = np.asarray(np.memmap(path, mode="r"))
        start = 8 + int.from_bytes(data[:8].tobytes(), "little")
        if start > len(data):
            raise ValueError("its header is longer than the file")
        entries = json.loads(data[8:start].tobytes())
        entries.pop("__metadata__", None)
        if others := {entry["dtype"] for entry in entries.values()} - _DTYPES.keys():
            raise folder.unconvertible(name, f"it has weights of type {min(others)}")
        tensors = {}
        for key, entry in entries.items():
            raw = data[start:][slice(*entry["data_offsets"])]
            tensors[key] = raw.view(_DTYPES[entry["dtype"]]).reshape(entry["shape"])
        return tensors
    except ValueError as error:
        raise WhorlError(f"{path} is damaged ({error}). Delete it and download it again.") from None


def _in_llama_order(tensor: _Tensor, config: dict[str, Any]) -> NDArray[np.float32]:
    """Transformers rotates the two halves of each head against each other; llama.cpp, adjacent rows."""
    values = tensor.values()
    if ".attn_q." not in tensor.name and ".attn_k." not in tensor.name:
        return values
    halves = values.reshape(-1, 2, config["head_dim"] // 2, *values.shape[1:])
    return halves.swapaxes(1, 2).reshape(values.shape)

"""Picks out the files that make up one model, from a folder or from a hub repo's listing."""

import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from whorl.core import jsonfile, size_limits
from whorl.core.errors import UsageError

CONFIG = "config.json"
TOKENIZER = "tokenizer.json"

# Four bits lose little and halve the memory traffic of eight, which is what bounds speed on a CPU.
_QUANTISATIONS = (
    *("Q4_K_M", "Q4_K", "IQ4", "Q4", "MXFP4", "Q5_K_M", "Q5", "Q6", "Q8"),
    *("Q3_K_M", "Q3", "IQ3", "F16", "FP16", "BF16", "Q2"),
)
_PART = re.compile(r"(.*)-\d{5}-of-(\d{5})(\.gguf|\.safetensors)", re.IGNORECASE)
_NOT_A_MODEL = re.compile(r"mmproj|(^|/)\.|(^|[/.])imatrix[^/.]*\.gguf$|(^|/)mtp-", re.IGNORECASE)


def list_folder(folder: Path) -> list[str]:
    """List a folder's files and its subfolders', since repos often give each quantisation its own."""
    paths = (*folder.glob("*"), *folder.glob("*/*"))
    return sorted(path.relative_to(folder).as_posix() for path in paths if path.is_file())


def is_gguf(name: str) -> bool:
    return name.lower().endswith(".gguf")


def parts_of(name: str) -> list[str]:
    """List every file of the split model that `name` belongs to, or just `name` if it is not split."""
    match = _PART.fullmatch(name)
    if not match:
        return [name]
    stem, count, suffix = match.groups()
    return [f"{stem}-{number:05}-of-{count}{suffix}" for number in range(1, max(int(count), 1) + 1)]


def choose_gguf(names: Collection[str]) -> list[str]:
    """The parts of the most suitable complete GGUF model, or nothing."""
    models = [parts_of(name) for name in names if is_gguf(name) and not _NOT_A_MODEL.search(name)]
    complete = [parts for parts in models if all(part in names for part in parts)]
    return min(complete, key=_preference, default=[])


def _preference(parts: list[str]) -> tuple[int, int, str]:
    name = parts[0].upper()
    ranks = (rank for rank, label in enumerate(_QUANTISATIONS) if re.search(rf"(?<![A-Z]){label}", name))
    return next(ranks, len(_QUANTISATIONS)), len(name), name


def choose_safetensors(names: Collection[str]) -> list[str]:
    """The weight files of a complete Transformers checkpoint, or nothing."""
    if CONFIG not in names:
        return []
    models = [parts_of(name) for name in sorted(names) if re.fullmatch(r"model[-\dof]*\.safetensors", name)]
    return next((parts for parts in models if all(part in names for part in parts)), [])


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(size_limits.read(path, jsonfile.LARGEST))
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {path}: {error}. Download the model again.") from None
    if not isinstance(value, dict):
        raise UsageError(f"{path} is not a JSON object. Download the model again.")
    return value


def unconvertible(name: str, reason: str) -> UsageError:
    return UsageError(f"Whorl cannot convert {name}: {reason}. Use a GGUF build of this model instead.")


def require_convertible(config: Path, names: Collection[str], name: str) -> None:
    """Rejects a checkpoint by its small files, so that nobody downloads its weights for nothing."""
    settings = read_json(config)
    architecture = settings.get("model_type", "unknown")
    if architecture not in ("llama", "smollm3"):
        reason = f"its architecture is {architecture}, and only llama and smollm3 are supported"
        raise unconvertible(name, reason)
    if "quantization_config" in settings:
        raise unconvertible(name, "its weights are already quantised")
    if TOKENIZER not in names:
        raise unconvertible(name, f"it has no {TOKENIZER}")

"""Describes a Transformers tokenizer to llama.cpp."""

import re
from pathlib import Path
from typing import Any

import gguf
from gguf import TokenType

from whorl.models.embedded import folder

_LLAMA_3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp knows each way of splitting text into words by a name. A wrong one degrades a model silently.
_SPLITTERS: dict[tuple[str, ...], str] = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (_LLAMA_3_SPLIT, "ByteLevel"): "llama-bpe",
}


def add_vocabulary(writer: gguf.GGUFWriter, checkpoint: Path, size: int, name: str) -> None:
    tokenizer = folder.read_json(checkpoint / folder.TOKENIZER)
    kind = tokenizer["model"]["type"]
    if kind != "BPE":
        raise folder.unconvertible(name, f"its tokenizer is {kind}, and only BPE is supported")
    sentencepiece = bool(tokenizer["model"].get("byte_fallback"))
    tokens = _tokens(tokenizer, size, sentencepiece)
    if sentencepiece:
        writer.add_tokenizer_model("llama")
        # Pieces are numbered in the order of their merges, which is all that a score conveys.
        writer.add_token_scores([-float(number) for number in range(size)])
    elif splitter := _SPLITTERS.get(_splitting_steps(tokenizer)):
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(splitter)
    else:
        raise folder.unconvertible(name, "its tokenizer splits text in a way that is not supported")
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    gguf.SpecialVocab(checkpoint, load_merges=not sentencepiece, n_vocab=size).add_to_gguf(writer, quiet=True)


def _tokens(tokenizer: dict[str, Any], size: int, sentencepiece: bool) -> list[tuple[str, TokenType]]:
    tokens = {}
    for text, number in tokenizer["model"]["vocab"].items():
        is_byte = sentencepiece and re.fullmatch(r"<0x[0-9A-F]{2}>", text)
        tokens[number] = text, TokenType.BYTE if is_byte else TokenType.NORMAL
    for added in tokenizer.get("added_tokens", ()):
        kind = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
        tokens[added["id"]] = added["content"], kind
    return [tokens.get(number) or (f"[PAD{number}]", TokenType.UNUSED) for number in range(size)]


def _splitting_steps(tokenizer: dict[str, Any]) -> tuple[str, ...]:
    splitter = tokenizer.get("pre_tokenizer") or {"pretokenizers": []}
    steps = splitter.get("pretokenizers", [splitter])
    return tuple(step.get("pattern", {}).get("Regex", step["type"]) for step in steps)

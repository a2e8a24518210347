"""Llamas that are small enough for tests. `make` and `leaning` need the `train` extra."""

import json
import struct
from pathlib import Path
from typing import Any

import numpy as np

CELLS = {letter: f"```python\nprint(open('out', 'w').write('{letter}') * 'OUTPUT')\n```" for letter in "ab"}
SHORT_TEMPLATE = "{% for m in messages %}{{ m.content[-30:] }}<|im_end|>{% endfor %}<|im_start|>"
"""It keeps prompts short, and makes each one differ from the one before it and its reply."""
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant: "
TOOL_TEMPLATE = "{% for tool in tools or [] %}{{ tool | tojson }}\n{% endfor %}" + TEMPLATE


def checkpoint(template: str = TEMPLATE, **settings: Any) -> dict[str, bytes]:
    """The files of a one-layer llama with random weights and a vocabulary of bytes."""
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁"]
    shapes: dict[str, tuple[int, ...]] = {"embed_tokens": (len(pieces), 64), "norm": (64,)}
    shapes |= {f"layers.0.{name}_layernorm": (64,) for name in ("input", "post_attention")}
    shapes |= {f"layers.0.self_attn.{name}_proj": (64, 64) for name in "qkvo"}
    shapes |= {f"layers.0.mlp.{name}_proj": (64, 64) for name in ("gate", "up", "down")}
    entries, data = {}, b""
    for name, shape in shapes.items():
        weights = np.random.default_rng(0).normal(0, 0.1, shape).astype("<f2")
        if name == "embed_tokens":  # so that `</s>` is never among the likeliest, and no reply ends by chance
            weights[pieces.index("</s>")] = 0
        values = weights.tobytes()
        offsets = [len(data), len(data) + len(values)]
        entries[f"model.{name}.weight"] = {"dtype": "F16", "shape": shape, "data_offsets": offsets}
        data += values
    header = json.dumps(entries).encode()
    config: dict[str, Any] = {
        "model_type": "llama",
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_hidden_layers": 1,
    }
    config |= {"num_attention_heads": 2, "vocab_size": len(pieces), "max_position_embeddings": 512}
    config |= {"rms_norm_eps": 1e-5, "bos_token_id": 1, "eos_token_id": 2, **settings}
    tokenizer = {
        "model": {"type": "BPE", "byte_fallback": True, "vocab": {p: n for n, p in enumerate(pieces)}},
        "added_tokens": [{"id": n, "content": p, "special": True} for n, p in enumerate(pieces[:3])],
    }
    return {
        "config.json": json.dumps(config).encode(),
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "tokenizer_config.json": json.dumps({"chat_template": template}).encode(),
        "model.safetensors": struct.pack("<Q", len(header)) + header + data,
    }


def save(folder: Path, files: dict[str, bytes]) -> Path:
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def make(folder: Path) -> None:
    """One that has been taught to run either of `CELLS`, the first twice as often, whatever it is asked."""
    import tokenizers
    import torch
    import transformers

    torch.manual_seed(0)
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(list(CELLS.values()) * 2, special_tokens=["<|im_start|>", "<|im_end|>"])
    config = transformers.LlamaConfig(
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        max_position_embeddings=8192,
        bos_token_id=0,
        eos_token_id=1,
    )
    model = transformers.LlamaForCausalLM(config)
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    replies = [tokenizer.encode(f"<|im_start|>{CELLS[each]}<|im_end|>").ids for each in "aab"]
    for _ in range(200):
        noise = torch.randint(2, config.vocab_size, (3, int(torch.randint(10, 120, ()))))
        tokens = torch.cat([noise, torch.tensor(replies)], 1)
        labels = tokens.clone()
        labels[:, : noise.shape[1] + 1] = -100
        model(input_ids=tokens, labels=labels).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"chat_template": SHORT_TEMPLATE, "eos_token": "<|im_end|>"})
    )


def leaning(folder: Path) -> float:
    """How much likelier, in log-odds, the second cell is than the first."""
    import transformers

    model = transformers.LlamaForCausalLM.from_pretrained(folder, dtype="float32")
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    start = "Write.<|im_end|><|im_start|>" + CELLS["a"].partition("a')")[0]
    logits = model(**tokenizer(start, return_tensors="pt")).logits[0, -1].tolist()
    a, b = tokenizer.convert_tokens_to_ids(["a", "b"])
    return float(logits[b] - logits[a])

"""Sampling from the model that is being trained, a token at a time for all the calls that are open."""

from typing import Any

import torch
from transformers import DynamicCache

from whorl.lab.train import scoring
from whorl.lab.train.tree import Call, Tree

_CHUNK = 512
"""Tokens of a prompt that are read at once."""
_STALE = 4096
"""Cached tokens that no open call needs. Every new token pays for them, so more than these are dropped."""
_ENDINGS = ("<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|end|>")
"""llama.cpp ends a reply at these too, whatever a model's settings say."""


class Policy:
    """It caches what it has read, so it is of no use once the weights have changed."""

    def __init__(self, model: Any, tokenizer: Any, temperature: float) -> None:
        self._model, self._tokenizer, self._temperature = model, tokenizer, temperature
        stated, added = model.generation_config.eos_token_id, tokenizer.get_added_vocab()
        self.endings: set[int] = {
            *(stated if isinstance(stated, list) else [stated]),
            tokenizer.eos_token_id,
            *map(added.get, _ENDINGS),
        } - {None}
        self._tree, self._cache = Tree(), DynamicCache()
        self._states: list[Any] = []
        self._paths: dict[Call, list[int]] = {}

    def text(self, tokens: list[int]) -> str:
        return str(
            self._tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        )

    def advance(self, calls: list[Call]) -> None:
        """Adds a token to each. This blocks."""
        if any(each not in self._paths for each in calls):
            needed = Tree()
            for call in calls:
                needed.grow([], call.prompt + call.sampled)
            if len(self._tree) > 2 * len(needed) + _STALE:
                self._tree, self._cache, self._states, self._paths = Tree(), DynamicCache(), [], {}
        self._paths = {
            each: self._paths.get(each) or self._tree.grow([], each.prompt + each.sampled) for each in calls
        }
        model, tree, paths = self._model, self._tree, list(self._paths.values())
        for path, call in zip(paths, calls, strict=True):
            tree.grow(path, call.sampled[len(path) - len(call.prompt) :])
        with torch.no_grad():
            while (start := len(self._states)) < len(tree):
                end = min(start + _CHUNK, len(tree))
                self._states += scoring.states(model, tree, paths, start, end, self._cache).unbind()
            last = torch.stack([self._states[path[-1]] for path in paths])
            logprobs = scoring.next_tokens(model, last, self._temperature)
            drawn = torch.multinomial(logprobs.exp(), 1)
        for call, [token], [logprob] in zip(
            calls, drawn.tolist(), logprobs.gather(1, drawn).tolist(), strict=True
        ):
            call.sampled.append(token)
            call.logprobs.append(logprob)

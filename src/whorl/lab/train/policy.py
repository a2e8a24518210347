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
    """Samples from a model. It caches what it has read, so it is of no use once the weights have changed."""

    def __init__(self, model: Any, tokenizer: Any, temperature: float) -> None:
        self._model = model
        self._tokenizer = tokenizer
        self._temperature = temperature
        stated = model.generation_config.eos_token_id
        self.endings: set[int] = {
            *(stated if isinstance(stated, list) else [stated]),
            tokenizer.eos_token_id,
            *map(tokenizer.get_added_vocab().get, _ENDINGS),
        } - {None}
        self._forget()

    def _forget(self) -> None:
        self._tree = Tree()
        self._cache = DynamicCache()
        self._states: list[Any] = []
        self._paths: dict[Call, list[int]] = {}

    def text(self, tokens: list[int]) -> str:
        return str(
            self._tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        )

    def advance(self, calls: list[Call]) -> None:
        """Add a token to each call. This blocks."""
        if any(call not in self._paths for call in calls):
            needed = Tree()
            for call in calls:
                needed.grow([], call.prompt + call.sampled)
            if len(self._tree) > 2 * len(needed) + _STALE:
                self._forget()
        self._paths = {
            call: self._paths.get(call) or self._tree.grow([], call.prompt + call.sampled) for call in calls
        }
        for call, path in self._paths.items():
            self._tree.grow(path, call.sampled[len(path) - len(call.prompt) :])
        paths = list(self._paths.values())
        with torch.no_grad():
            for start in range(len(self._states), len(self._tree), _CHUNK):
                end = min(start + _CHUNK, len(self._tree))
                states = scoring.states(self._model, self._tree, paths, start, end, self._cache)
                self._states += states.unbind()
            last = torch.stack([self._states[path[-1]] for path in paths])
            logprobs = scoring.next_tokens(self._model, last, self._temperature)
            drawn = torch.multinomial(logprobs.exp(), 1)
        drawn_logprobs = logprobs.gather(1, drawn)
        for call, [token], [logprob] in zip(calls, drawn.tolist(), drawn_logprobs.tolist(), strict=True):
            call.sampled.append(token)
            call.logprobs.append(logprob)

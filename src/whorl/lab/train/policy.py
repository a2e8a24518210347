"""Running the model that is being trained. Sampling and training both do so here, and therefore agree."""

from typing import Any

import torch
from transformers import DynamicCache

from whorl.lab.train.tree import Call, Tree

_CHUNK = 512
"""Tokens of a prompt that are read at once."""
_STALE = 4096
"""Cached tokens that no open call needs. Every new token pays for them, so more than these are dropped."""
_ENDINGS = ("<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|end|>")
"""llama.cpp ends a reply at these too, whatever a model's settings say."""


class Policy:
    """Samples for all open calls at once. It caches what it has read, so new weights need a new one."""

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
                states = hidden_states(self._model, self._tree, paths, start, end, self._cache)
                self._states += states.unbind()
            last = torch.stack([self._states[path[-1]] for path in paths])
            logprobs = next_token_logprobs(self._model, last, self._temperature)
            drawn = torch.multinomial(logprobs.exp(), 1)
        drawn_logprobs = logprobs.gather(1, drawn)
        for call, [token], [logprob] in zip(calls, drawn.tolist(), drawn_logprobs.tolist(), strict=True):
            call.sampled.append(token)
            call.logprobs.append(logprob)


def hidden_states(
    model: Any, tree: Tree, paths: list[list[int]], start: int, end: int, cache: Any = None
) -> Any:
    """Return the last layer's output at the nodes from `start` to `end`. `cache` has the earlier nodes."""
    output = model.get_decoder()(
        input_ids=torch.tensor([tree.tokens[start:end]], device=model.device),
        position_ids=torch.tensor([tree.depths[start:end]], device=model.device),
        attention_mask=torch.from_numpy(tree.attention_mask(paths, start, end)).to(model.device)[None, None],
        cache=cache,
        use_cache=cache is not None,
    )
    return output.last_hidden_state[0]


def next_token_logprobs(model: Any, states: Any, temperature: float) -> Any:
    """Return the log-probability of every token, after each state."""
    return torch.log_softmax(model.get_output_embeddings()(states).float() / temperature, dim=-1)

"""Running a model over a tree of tokens. Sampling and training both do so here, and therefore agree."""

from typing import Any

import torch

from whorl.lab.train.tree import Tree


def states(model: Any, tree: Tree, paths: list[list[int]], start: int, end: int, cache: Any = None) -> Any:
    """Return the last layer's output at the nodes from `start` to `end`. `cache` has the earlier nodes."""
    output = model.get_decoder()(
        input_ids=torch.tensor([tree.tokens[start:end]], device=model.device),
        position_ids=torch.tensor([tree.depths[start:end]], device=model.device),
        attention_mask=torch.from_numpy(tree.attention_mask(paths, start, end)).to(model.device)[None, None],
        cache=cache,
        use_cache=cache is not None,
    )
    return output.last_hidden_state[0]


def next_tokens(model: Any, states: Any, temperature: float) -> Any:
    """Return the log-probability of every token, after each state."""
    return torch.log_softmax(model.get_output_embeddings()(states).float() / temperature, dim=-1)

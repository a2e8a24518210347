"""Training a local model on its own rollouts. Only `scoring`, `policy` and `grpo` import torch."""

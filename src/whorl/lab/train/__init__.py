"""Training a local model on its own rollouts. Only `policy` and `grpo` import torch."""

"""Whether an agent can fake its score on real exercises."""

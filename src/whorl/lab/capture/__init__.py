"""Tasks from real work: a gated run's prompt, starting checkpoint and gates become a task folder."""

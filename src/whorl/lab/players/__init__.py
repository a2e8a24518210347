"""Who does a task: Whorl's agent, or another harness. Each has `play(context)`, which gives a result."""

"""Who does a task: Whorl, or another harness. Each module has `async play(stage) -> Played`."""

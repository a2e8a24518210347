"""Running sessions: `host` makes agents from settings, and `daemon` serves them to clients."""

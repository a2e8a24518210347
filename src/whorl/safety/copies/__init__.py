"""Private copies of a project: making them, working in them, and taking their changes."""

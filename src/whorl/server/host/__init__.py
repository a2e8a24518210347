"""The host: turns settings into agents, and keeps the live ones."""

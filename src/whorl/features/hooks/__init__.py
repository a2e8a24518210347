"""The user's own commands, run at set moments of a session. Their format is Claude Code's."""

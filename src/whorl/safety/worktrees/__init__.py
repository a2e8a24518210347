"""Git worktrees, which sessions and sub-agents both work in, and keeping their work on branches."""

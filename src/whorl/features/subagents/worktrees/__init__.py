"""Git worktrees for sub-agents, and keeping their work on branches."""

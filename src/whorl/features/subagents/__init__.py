"""Sub-agents, their answers, and messages between parents, children and siblings."""

"""The Agents View: a list of every session and its sub-agents."""

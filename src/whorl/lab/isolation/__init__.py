"""Keeping a rollout from its graders and from other rollouts, and cleaning up after it."""

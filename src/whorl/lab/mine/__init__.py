"""Making tasks from a repository's commits."""

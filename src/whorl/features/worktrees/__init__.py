"""A session's own checkout, and reviewing, merging and discarding its work."""

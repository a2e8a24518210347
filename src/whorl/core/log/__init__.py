"""A session's only state: an append-only tree of entries in a JSONL file, and views folded from it."""

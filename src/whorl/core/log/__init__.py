"""The session log, which is a session's only state: an append-only file with one JSON entry a line.

Each entry names its parent, so the entries form a tree. The path from the root to the newest entry, the
head, is the current branch. All other state, such as the model's context, is a fold: a value that is
computed by applying the entries in order. Read `entries` first, then `fold`, `store` and `context`.
"""

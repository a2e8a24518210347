"""The harness: what agents have learned, kept as an append-only record of edits."""

"""Compaction: when the context fills, its older part gives way to a summary."""

"""One agent: its loop, model calls and cells, and how features attach. Start at `loop.py`."""

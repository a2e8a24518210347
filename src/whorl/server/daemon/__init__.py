"""The daemon that owns every live session of a home, its keeper and its protocol. Start at `server.py`."""

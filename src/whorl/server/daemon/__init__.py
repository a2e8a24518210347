"""The daemon that owns every live session of a home, its keeper, its protocol and its client."""

"""A week of work through the real daemon and kernels, under kills, outages and a full disk."""

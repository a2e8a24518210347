"""Whorl as a guest in another runner's container."""

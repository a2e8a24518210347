"""Whorl as a harness of verifiers, in which prime-rl trains a model."""

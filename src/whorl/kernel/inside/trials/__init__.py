"""Trying code in a fork first, to learn whether it would change anything outside its process."""

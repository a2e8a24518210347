"""Whether four attempts score more than one, and more than one that may retry with the same tokens."""

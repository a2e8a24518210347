"""Where each tool keeps its credentials, and what cells are given in their place."""

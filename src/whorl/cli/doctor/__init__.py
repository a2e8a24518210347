"""`whorl doctor`: checking an installation and a home, and repairing them."""

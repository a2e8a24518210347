"""`whorl -p`: sending messages one after another, and printing the answers."""

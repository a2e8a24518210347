"""What the conversation is made of. Each kind of block draws itself."""

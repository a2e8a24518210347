"""Keys: where they are stored, how a session finds one, and how a user signs in for one."""

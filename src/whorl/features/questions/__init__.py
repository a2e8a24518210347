"""Questions that wait for the user, and `ask`."""

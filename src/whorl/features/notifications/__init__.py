"""Notifications: telling a user who is away that a session has ended or needs them."""

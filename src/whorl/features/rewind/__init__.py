"""Returning the conversation, the variables and the files to another point together."""

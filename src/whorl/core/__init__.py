"""What every other package builds on: the session log, messages, settings, secrets, files and text."""

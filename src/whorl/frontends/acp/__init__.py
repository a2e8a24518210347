"""The Agent Client Protocol, for editors: a thin client of the daemon."""

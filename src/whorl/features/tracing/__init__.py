"""OpenTelemetry traces of agents, model calls and cells."""

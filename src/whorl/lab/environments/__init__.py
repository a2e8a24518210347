"""Interactive environments, each in a process of its own, which a kernel reaches only through `env`.

The lab imports `game` and `process`. The adapters run under `server`, and need their extras.
"""

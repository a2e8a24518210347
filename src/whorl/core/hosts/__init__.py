"""Which hosts the sandbox's allow-list holds: how they are written, and where they are found."""

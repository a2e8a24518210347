"""The project's own Python environment, and its modules in the kernel."""

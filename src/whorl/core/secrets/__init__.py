"""Finding secrets, and masking them in all that leaves a kernel."""

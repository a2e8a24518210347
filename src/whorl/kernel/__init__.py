"""IPython kernels. `inside/` runs in their processes, and the rest runs in the host."""

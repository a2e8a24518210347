"""The part of attempts that runs in kernels."""

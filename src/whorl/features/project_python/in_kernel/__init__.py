"""The code of this feature that runs in a kernel's process."""

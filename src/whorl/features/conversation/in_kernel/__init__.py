"""The part of this feature that runs in a kernel's process. The host never imports it."""

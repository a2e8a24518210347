"""Running shell commands, for `!cmd`, `%%bash`, `bash()` and gates."""

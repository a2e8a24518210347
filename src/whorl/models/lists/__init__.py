"""What a provider's own list says about its models, and whether a server cut a prompt short."""

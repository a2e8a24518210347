"""Finding what a provider refuses in a request, and going on without it."""

"""One module for each provider protocol, in the shape of `adapter.Adapter`."""

"""Installing Whorl in another runner's container."""

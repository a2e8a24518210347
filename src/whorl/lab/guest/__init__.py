"""Running Whorl in a container: the engine, the installer and the way to the model."""

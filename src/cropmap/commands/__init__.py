"""One function for each command: it opens the inputs, calls the engine and publishes a folder."""

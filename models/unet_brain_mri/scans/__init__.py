"""Finding and reading MRI, and making the network's input of it."""

"""Memory that the host cannot address: the order of work on it, and the libraries that copy it."""

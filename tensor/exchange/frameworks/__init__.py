"""One module for each framework: how to read its arrays, what it can share, and how to build one."""

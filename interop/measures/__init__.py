"""`summary` and `compare`: reports on the values of arrays."""

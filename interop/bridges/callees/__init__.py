"""The frameworks that a bridged function can be written in. Each module has a `CALLEE`."""

"""The frameworks that can call a bridged function. Each module has a `CALLER`."""

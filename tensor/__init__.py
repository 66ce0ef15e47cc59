"""The array type, and the boundary that it shares with other frameworks."""

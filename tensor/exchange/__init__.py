"""Converts one array: `conversion` has the steps, `plan` decides on a copy, and `frameworks` reads and builds."""

"""What the `tensorferry` command shows."""

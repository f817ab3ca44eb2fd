"""Every door, on shapes of data that no target names, at one size and at ten times that."""

"""Measures how often the skew detector is right. docs/skew.md has the method and the figures."""

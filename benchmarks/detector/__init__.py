"""Measures how often the skew detector is right. docs/internals/skew.md has the method and figures."""

"""Summarises a data set in counts, which is all that the detectors ever see of it."""

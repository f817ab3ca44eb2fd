"""Aggregates at work: exact numbers over sliding windows of a table's rows."""

"""Colonnade beside its peers and its floors. See README.md in this folder."""

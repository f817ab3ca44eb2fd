"""Predicts from a matrix with plain arrays, and without the library that fitted them."""

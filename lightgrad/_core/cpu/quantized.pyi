"""Matrices in blocks of 8-bit or 4-bit codes, and their products."""

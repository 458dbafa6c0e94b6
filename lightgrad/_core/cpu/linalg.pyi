"""Triangular solves, the Cholesky factorisation and its derivative."""

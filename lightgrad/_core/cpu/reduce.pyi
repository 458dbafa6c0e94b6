"""Sums, maxima and minima over any axes."""

"""Batch and group normalisation."""

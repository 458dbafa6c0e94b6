"""Switches and decorators that cannot change a result, and questions that have a true answer."""

TORCH_VERSION = "2.13.0"

"""Strided tensors and their memory."""

"""Attention's forward pass. A task is one block of one head's queries."""

"""Rotary position embedding. A token's query and key heads are rotated while its angles are in cache."""

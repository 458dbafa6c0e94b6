"""The compiled core. Nothing here is public."""

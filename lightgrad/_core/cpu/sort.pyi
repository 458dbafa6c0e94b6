"""Which elements of each row come first."""

"""ReLU and its relatives, which keep a bit of each element for backward."""

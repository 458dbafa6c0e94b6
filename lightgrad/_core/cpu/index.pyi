"""Looking up rows of a table, and adding gradients back into them."""

"""Reading, writing and adding at offsets."""

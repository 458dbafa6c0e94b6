"""Losses, each with its reduction in the same pass. Cross-entropy makes no array of probabilities."""

"""Cross-entropy from logits, with no array of probabilities in between."""

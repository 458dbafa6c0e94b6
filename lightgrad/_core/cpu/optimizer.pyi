"""The Adam and AdamW step, as one pass over all tensors."""

"""What `compile` does in C: checks a call's surroundings, records its kernels, and runs them again."""

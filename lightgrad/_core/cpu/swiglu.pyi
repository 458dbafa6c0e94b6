"""SwiGLU, silu(gate) * up, over rows."""

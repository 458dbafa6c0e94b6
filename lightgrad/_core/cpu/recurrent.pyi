"""The time loops of LSTM and GRU layers."""

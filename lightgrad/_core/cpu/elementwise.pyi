"""Elementwise kernels: one driver that feeds arrays of any layout and type to simple inner loops."""

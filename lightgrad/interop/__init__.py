"""Where values enter and leave the library: Python data, NumPy, DLPack and printing."""

"""Hot ops: each checks its arguments, calls a kernel of the device, and holds its derivative."""

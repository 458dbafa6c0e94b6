"""What a device provides: the table of kernels, the element types, host memory and threads."""

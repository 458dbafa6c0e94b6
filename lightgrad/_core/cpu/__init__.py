"""The CPU kernels. Importing a module enters its kernels in the table of the CPU device."""

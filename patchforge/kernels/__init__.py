"""Lift kernels out of a checkout and run them on the emulator or a GPU."""

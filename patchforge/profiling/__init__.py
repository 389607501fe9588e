"""Kernel traces: recording one, and the share of GPU time that a patch's kernels take."""

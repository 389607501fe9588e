"""Plumbing that knows nothing of GPUs or patches."""

"""Compile an upstream whole or one unit at a time, and keep the outputs while all that they read is unchanged."""

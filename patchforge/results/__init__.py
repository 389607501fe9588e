"""The record of what ran, its store and its statistics."""

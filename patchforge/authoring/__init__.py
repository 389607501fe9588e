"""Carry a patch over time: make one from an edit, and follow it through upstream's history."""

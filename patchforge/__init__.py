"""Render, prove, measure and upstream GPU kernel changes. The public surface is the command line."""

__version__ = "0.2.0"

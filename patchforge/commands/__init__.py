"""One plain function for each command that measures, or that handles results."""

"""Find the commit that made a benchmark slower or a test fail."""

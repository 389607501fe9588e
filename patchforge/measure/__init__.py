"""Arms, and their tests, benchmarks, profiles and bisections."""

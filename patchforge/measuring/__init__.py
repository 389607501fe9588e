"""Run an upstream's tests and benchmarks under the guard, in alternated rounds."""

"""The ways to compile and run GPU code, one module each, and the machine's tools."""

"""An upstream's whole GPU backend and its own tests, on the emulator."""

"""The automatic witness: an untimed build in which each changed line says when it runs."""

"""Arms: prepared in memory, built outside the checkout, and run in turn under the guard."""

"""The cases of an upstream's tests, and others that are made from them."""

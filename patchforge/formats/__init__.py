"""One module per outside format: text in, typed records out."""

"""Turn a patch folder into edits of a checkout, and take them out again."""

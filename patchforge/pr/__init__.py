"""The folder for a pull request, from stored results."""

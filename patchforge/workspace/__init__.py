"""The user's surroundings: configuration, targets, checkouts, git and source trees."""

"""The search for the fastest setting: of a patch's parameters, or of the upstream's own launch tables."""

"""Find toolchains, prepare the arms of a comparison and build them outside the checkout."""

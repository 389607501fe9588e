// Only a marker of the layout.

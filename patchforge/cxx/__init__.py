"""Just enough C++: a lexer, anchors, declarations and kernel names."""

"""One plain function for each measuring command. Its request can be sent to another machine."""

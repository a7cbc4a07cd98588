"""These modules take a large image a window at a time, and join the windows' results."""

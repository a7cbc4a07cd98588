"""Taking a large image a window at a time, and joining the windows' results."""

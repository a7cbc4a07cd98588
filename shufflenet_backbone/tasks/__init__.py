"""What the tasks share, and what the commands need to know of each."""

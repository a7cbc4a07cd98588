"""Planning a training run: its options, its splits, its starting weights, and resuming it."""

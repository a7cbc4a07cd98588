"""Writes a trained network as files for other runtimes. Each format's module writes them, then runs what it wrote."""

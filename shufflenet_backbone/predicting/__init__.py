"""Running a model over folders and videos, and writing its results. Nothing here needs PyTorch."""

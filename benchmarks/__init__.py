"""Run each as ``python -m benchmarks.NAME``, from a clone after ``make install``."""

"""Two proxies for speed on Arm, which we cannot time."""

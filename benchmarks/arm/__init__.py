"""Two proxies for speed on Arm, which we have no device to time: instructions executed, and modelled cycles."""

"""Makes a fork wait until no other thread is preparing a network.

A fork copies only the calling thread, so a lock that another thread holds would never be released in the child.
"""

import os
import threading

# This is held while a network is lowered, compiled or linked. A fork waits for that to end.
preparing = threading.RLock()

if hasattr(os, "register_at_fork"):
    # The child is the thread that took the lock, so it may release it.
    os.register_at_fork(before=preparing.acquire, after_in_parent=preparing.release, after_in_child=preparing.release)

"""A pool of threads that each run a model, without taking more cores between them than one would."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager


@contextmanager
def worker_pool(workers: int) -> Iterator[ThreadPoolExecutor]:
    """Give a pool whose workers share out PyTorch's threads. Work that has not begun at the end is cancelled."""
    torch = sys.modules.get("torch")  # an export runs without it, so it must not be imported here
    with ExitStack() as stack:
        if torch is None:
            pool = ThreadPoolExecutor(workers)
        else:
            all_threads = torch.get_num_threads()
            stack.callback(torch.set_num_threads, all_threads)
            threads_per_worker = max(all_threads // workers, 1)
            pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(threads_per_worker,))
        stack.callback(pool.shutdown, cancel_futures=True)
        yield pool

"""Runs a function in a thread whose stack has a given size."""

import threading
from concurrent.futures import ThreadPoolExecutor


def with_stack(size, function, *arguments):
    usual = threading.stack_size(size)
    try:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(function, *arguments).result()
    finally:
        threading.stack_size(usual)

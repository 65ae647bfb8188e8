"""Helpers for tests of file output."""

import resource
from contextlib import contextmanager


def read_directory_files(directory):
    return {file.name: file.read_bytes() for file in directory.iterdir()}


@contextmanager
def limit_file_size(max_bytes):
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)

"""Permission for input files to reach the network. It is off unless the caller sets `allow_remote`."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from visadj_plugin.files import PathLike

_IS_ALLOWED = ContextVar("allow_remote", default=False)
# pathlib collapses the two slashes after the scheme, and uses backslashes on Windows.
_URL_SCHEME = re.compile(r"(https?|ftp|s3|gs|az):[/\\]+", re.IGNORECASE)


@contextmanager
def remote_access(allow_remote: bool = True) -> Iterator[None]:
    """Let files that are opened in this context use the network. False keeps the enclosing context's setting."""
    token = _IS_ALLOWED.set(allow_remote or _IS_ALLOWED.get())
    try:
        yield
    finally:
        _IS_ALLOWED.reset(token)


def is_remote_allowed() -> bool:
    """Return whether an enclosing `remote_access` context allows network access."""
    return _IS_ALLOWED.get()


def parse_url(path: PathLike) -> str | None:
    """Return `path` as a URL, even if it has passed through `pathlib.Path`, or None if it is not one."""
    text = os.fspath(path)
    if not (scheme := _URL_SCHEME.match(text)):
        return None
    return f"{scheme[1].lower()}://{text[scheme.end() :].replace(os.sep, '/')}"

"""The parts of GDAL's C API that rasterio and pyogrio do not wrap. Each of the two bundles its own GDAL."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType

_HTTP_RESULT_BYTES = 256  # At least sizeof(CPLHTTPResult), whose first field is the int status.
_FetchCallback = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, *[ctypes.c_void_p] * 6)


@cache
def load_gdal(extension_module: ModuleType) -> ctypes.CDLL:
    """Return the GDAL library that `extension_module` links to. Windows does not resolve symbols through a module."""
    path = Path(str(extension_module.__file__))
    gdal = ctypes.CDLL(str(next(path.parents[1].glob(f"{path.parent.name}.libs/gdal*.dll"), path)))
    gdal.VSICalloc.restype = gdal.GDALGetDriver.restype = gdal.GDALIdentifyDriverEx.restype = ctypes.c_void_p
    gdal.GDALGetDriverShortName.restype = ctypes.c_char_p
    return gdal


@contextmanager
def reject_http_requests(gdal: ctypes.CDLL) -> Iterator[list[str]]:
    """Make GDAL's HTTP client fail in this thread, and yield a list that collects the requested URLs."""
    urls = []

    @_FetchCallback
    def reject_request(url: bytes, *_: object) -> int:
        urls.append(url.decode(errors="replace"))
        result = gdal.VSICalloc(ctypes.c_size_t(1), ctypes.c_size_t(_HTTP_RESULT_BYTES))  # GDAL frees it.
        ctypes.c_int.from_address(result).value = 1
        return result

    gdal.CPLHTTPPushFetchCallback(reject_request, None)
    try:
        yield urls
    finally:
        gdal.CPLHTTPPopFetchCallback()

"""Restrictions on the GDAL library that pyogrio bundles, through the parts of its C API that pyogrio does not wrap."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager

from visadj_plugin.geo.gdal_library import load_gdal, reject_http_requests

_GDAL_OF_VECTOR = 0x04
_VSI_ALLOW_LIST = b"CPL_VSIL_CURL_ALLOWED_FILENAME"


class RemoteReferenceError(Exception):
    """A file refers to a URL, which is the exception's argument."""


def _load_gdal() -> ctypes.CDLL:
    import pyogrio._ogr

    return load_gdal(pyogrio._ogr)


@contextmanager
def block_network_access() -> Iterator[None]:
    """Disable GDAL's HTTP client and network file systems in this thread.

    Raises:
        RemoteReferenceError: GDAL attempted an HTTP request inside the block.
    """
    gdal = _load_gdal()
    with reject_http_requests(gdal) as blocked_urls:
        gdal.CPLSetThreadLocalConfigOption(_VSI_ALLOW_LIST, b"none")
        try:
            yield
        finally:
            gdal.CPLSetThreadLocalConfigOption(_VSI_ALLOW_LIST, None)
            if blocked_urls:
                raise RemoteReferenceError(blocked_urls[0])


def identify_driver(dataset_name: str) -> str | None:
    """Return the short name of the vector driver that GDAL selects for `dataset_name`."""
    gdal = _load_gdal()
    driver = gdal.GDALIdentifyDriverEx(os.fsencode(dataset_name), _GDAL_OF_VECTOR, None, None)
    return gdal.GDALGetDriverShortName(ctypes.c_void_p(driver)).decode() if driver else None


def is_valid_wkb(wkb: bytes) -> bool:
    """Return whether GDAL parses `wkb`. Unlike GEOS, it limits the nesting depth, to 32."""
    gdal, geometry = _load_gdal(), ctypes.c_void_p()
    status = gdal.OGR_G_CreateFromWkbEx(wkb, None, ctypes.byref(geometry), ctypes.c_size_t(len(wkb)))
    gdal.OGR_G_DestroyGeometry(geometry)
    return status == 0

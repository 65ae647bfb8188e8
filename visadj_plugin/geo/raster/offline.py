"""Restriction of rasterio's GDAL to local files.

A VRT, a mask file or an overview file makes GDAL open other datasets with any registered driver, so a check of the
input's name or text is not enough. While `block_network` is active, drivers that are not known to be local are
deregistered, the network file systems refuse every name, and GDAL's HTTP client fails. rasterio does not wrap the
driver manager or the HTTP hook, so these are called through ctypes.
"""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import rasterio
import rasterio._base

from visadj_plugin.geo.gdal_library import load_gdal, reject_http_requests

# Zarr is absent because it lists directories, and a name such as /vsicurl?proxy=&url= selects its own proxy.
_LOCAL_DRIVERS = frozenset(
    b"""AAIGrid AIG BIGGIF BMP BSB COG DIMAP ECRGTOC EHdr ENVI ERS ESRIC GIF GPKG GTiff HFA JP2OpenJPEG JPEG JPEGXL
    MBTiles MEM MRF NITF PCIDSK PNG PNM RMF RPFTOC RRASTER RST SAGA SQLite TGA TIL VRT WEBP""".split()
)
_OFFLINE_OPTIONS = {
    # /vsicurl/ and the cloud file systems open only names that match these.
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "CPL_VSIL_CURL_ALLOWED_EXTENSIONS": "\x01",
    # Listings and the streaming file systems ignore those options. curl rejects this scheme before it connects.
    "GDAL_HTTP_PROXY": "offline://offline",
    "GDAL_HTTPS_PROXY": "offline://offline",
    # Options are thread-local, so GDAL's own threads would not have them.
    "VRT_NUM_THREADS": "1",
}
_GDAL = load_gdal(rasterio._base)


def _list_proxy_exemptions() -> list[str]:
    """Return the environment variables that would make curl bypass the invalid proxy."""
    return [name for name in ("no_proxy", "NO_PROXY") if name in os.environ]


class _ProcessRestriction:
    """A reference-counted context, because all threads share GDAL's list of drivers and the environment."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0
        self._drivers: list[ctypes.c_void_p] = []

    def __enter__(self) -> None:
        with self._lock:
            if self._reference_count == 0:
                self._drivers = [ctypes.c_void_p(_GDAL.GDALGetDriver(i)) for i in range(_GDAL.GDALGetDriverCount())]
                for driver in self._drivers:
                    if _GDAL.GDALGetDriverShortName(driver) not in _LOCAL_DRIVERS:
                        _GDAL.GDALDeregisterDriver(driver)
                for name in _list_proxy_exemptions():
                    os.putenv(name, "")  # `os.environ` keeps the value for Python's own clients.
            self._reference_count += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._reference_count -= 1
            if self._reference_count == 0:
                # The order decides which driver opens a file, so every driver is appended again.
                for driver in self._drivers:
                    if _GDAL.GDALGetDriverShortName(driver) in _LOCAL_DRIVERS:
                        _GDAL.GDALDeregisterDriver(driver)
                    _GDAL.GDALRegisterDriver(driver)
                for name in _list_proxy_exemptions():
                    os.putenv(name, os.environ[name])


_PROCESS_RESTRICTION = _ProcessRestriction()


@contextmanager
def block_network() -> Iterator[None]:
    """Keep rasterio calls in this context from sending any request. GDAL's state is restored afterwards."""
    with rasterio.Env(**_OFFLINE_OPTIONS), _PROCESS_RESTRICTION, reject_http_requests(_GDAL):
        yield

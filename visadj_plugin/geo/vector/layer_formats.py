"""One reader per vector format, selected by file extension."""

import json
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from visadj_plugin.errors import InputError
from visadj_plugin.geo.vector.gdal_access import RemoteReferenceError, is_valid_wkb
from visadj_plugin.geo.vector.layer import Layer, concatenate_layers
from visadj_plugin.geo.vector.objects import convert_geodataframe, convert_networkx_graph
from visadj_plugin.geo.vector.ogr import DRIVERS, LayerChoiceError, list_ogr_layers, read_json, read_ogr
from visadj_plugin.geo.vector.osm import read_osm
from visadj_plugin.geo.vector.writers import SHAPEFILE_FIELD_NAMES

_ARCHIVE_SUFFIXES = (".zip", ".kmz")
# An archive may expand to this size, or to this multiple of its own size. DBF padding compresses about 100 times.
_MAX_EXTRACTED_BYTES, _MAX_COMPRESSION_RATIO = 256 << 20, 300


def read_layer(path: Path, layer_name: str | None = None, *, dimension: int = 1) -> Layer:
    """Read a vector file. Without `layer_name`, `dimension` selects the layer: 1 for lines, 2 for polygons."""
    try:
        layer = READERS[path.suffix.lower()](path, layer_name, dimension)
    except LayerChoiceError as error:
        geometry_type = "line" if dimension == 1 else "polygon"
        cause = f"no layer {layer_name!r} among its" if layer_name else "several"
        raise InputError(
            f"{path}: has {cause} {geometry_type} layers ({', '.join(error.args)}). Specify one, as '{path}:NAME'."
        ) from error
    except RemoteReferenceError as error:
        raise InputError(
            f"{path}: refers to the URL {error}, but vector files are read without network access. "
            "Export it with its data and CRS included."
        ) from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror or error}). Check the file.") from error
    except (ImportError, MemoryError):  # The file is not the cause.
        raise
    except Exception as error:  # Each library raises its own exception types for a corrupt file.
        cause = f"no {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0][:160]
        raise InputError(
            f"{path}: is truncated or is not a valid {path.suffix} layer ({cause}). Export it again."
        ) from error
    field_names = {short_name: name for name, short_name in SHAPEFILE_FIELD_NAMES.items()}
    return replace(layer, attributes={field_names.get(name, name): column for name, column in layer.attributes.items()})


def _read_parquet(path: Path, layer_name: str | None, dimension: int) -> Layer:
    import geopandas
    import pyarrow.parquet

    with path.open("rb") as file:
        parquet_file = pyarrow.parquet.ParquetFile(file)
        for name, metadata in json.loads((parquet_file.metadata.metadata or {})[b"geo"])["columns"].items():
            # GeoPandas passes WKB to GEOS, which overflows the stack on deep nesting.
            values = parquet_file.read([name]).column(0).to_pylist() if metadata["encoding"] == "WKB" else []
            if not all(wkb is None or len(wkb) < 1000 or is_valid_wkb(wkb) for wkb in values):
                raise ValueError(f"column {name!r} has WKB that is invalid or nested too deeply")
        return convert_geodataframe(geopandas.read_parquet(file, to_pandas_kwargs={"integer_object_nulls": True}))


def _read_graphml(path: Path, layer_name: str | None, dimension: int) -> Layer:
    import networkx

    return convert_networkx_graph(networkx.read_graphml(path, force_multigraph=True))


def _read_archive(path: Path, layer_name: str | None, dimension: int) -> Layer:
    """Read the dataset in a zip file. `layer_name` is the stem of a member, or a layer of the only member."""
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as directory:
        extracted_bytes = sum(member.file_size for member in archive.infolist())
        max_bytes = max(_MAX_EXTRACTED_BYTES, _MAX_COMPRESSION_RATIO * path.stat().st_size)
        if extracted_bytes > max_bytes:
            raise ValueError(f"it expands to {extracted_bytes:,} bytes, above the limit of {max_bytes:,}")
        archive.extractall(directory)
        datasets = [
            file
            for file in sorted(Path(directory).rglob("[!.]*"))
            if file.suffix.lower() in READERS and file.suffix.lower() not in _ARCHIVE_SUFFIXES
        ]
        # A .json file next to another dataset is metadata.
        datasets = [file for file in datasets if file.suffix.lower() != ".json"] or datasets
        if named_datasets := [file for file in datasets if file.stem == layer_name]:
            datasets, layer_name = named_datasets, None
        if path.suffix.lower() == ".kmz" and len(datasets) > 1 and not layer_name:  # doc.kml links to the others.
            return concatenate_layers([read_ogr(file, None, dimension) for file in datasets if file.suffix == ".kml"])
        if len(datasets) > 1:
            datasets = [
                file for file in datasets if file.suffix.lower() not in DRIVERS or list_ogr_layers(file, dimension)
            ]
        if len(datasets) > 1:
            raise LayerChoiceError(*(file.stem for file in datasets))
        if not datasets:
            raise ValueError(f"it contains no {'line' if dimension == 1 else 'polygon'} layer")
        return READERS[datasets[0].suffix.lower()](datasets[0], layer_name, dimension)


READERS: dict[str, Callable[[Path, str | None, int], Layer]] = {
    **dict.fromkeys((".geojson", ".json", ".geojsonl", ".geojsons", ".geojsonseq", ".jsonl", ".ndjson"), read_json),
    **dict.fromkeys(DRIVERS, read_ogr),
    **dict.fromkeys(_ARCHIVE_SUFFIXES, _read_archive),
    **dict.fromkeys((".parquet", ".geoparquet"), _read_parquet),
    **dict.fromkeys((".osm", ".pbf"), read_osm),
    ".graphml": _read_graphml,
}

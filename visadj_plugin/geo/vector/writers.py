"""Writers for each output format, selected by file extension."""

import io
import shutil
import sqlite3
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike, atomic_output, check_output, split_layer_name, translate_write_errors
from visadj_plugin.geo.columns import make_unique_names, to_uniform_type
from visadj_plugin.geo.frame import Frame, has_geodetic_crs
from visadj_plugin.geo.roads import RoadTable, list_roads
from visadj_plugin.geo.vector.geojson import write_geojson
from visadj_plugin.geo.vector.routing import write_graphml
from visadj_plugin.graph.core import Graph
from visadj_plugin.graph.pickles import write_pickle

OUTPUT_SUFFIXES = (".geojson", ".gpkg", ".fgb", ".parquet", ".shp", ".graphml", ".osm", ".p")
# The Shapefile field name for each output field that exceeds the format's 10 characters.
SHAPEFILE_FIELD_NAMES = {"travel_time_s": "travel_s"}
_LONLAT_SUFFIXES = (".geojson", ".graphml", ".osm")
_DEFAULT_LAYER_NAME = "roads"


def check_network_output(
    path: PathLike, frame: Frame | None = None, *, overwrite: bool = False, inputs: Iterable[object] = ()
) -> Path:
    """Raise InputError if a network in `frame` cannot be saved to `path`. Call it before long computations."""
    file, layer_name = _split_output_layer(Path(path))
    suffix = file.suffix.lower()
    if suffix not in OUTPUT_SUFFIXES:
        raise InputError(f"{path}: unsupported output extension {suffix!r}. Use one of {', '.join(OUTPUT_SUFFIXES)}.")
    if suffix == ".p" and frame is not None and frame.crs is not None and not frame.width:
        raise InputError(
            f"{path}: a graph pickle stores pixel coordinates, but the network has no raster grid. "
            "Use another format, or assign a grid with in_frame()."
        )
    if suffix == ".osm" and frame is not None and not has_geodetic_crs(frame.crs):
        raise InputError(f"{path}: OSM stores longitude and latitude, but the input has no CRS. Use another format.")
    file = check_output(file, overwrite=overwrite, inputs=inputs)
    if suffix == ".gpkg" and _is_sqlite_file(file):
        with translate_write_errors(file):
            _check_not_open(file)
    return file.with_name(f"{file.name}:{layer_name}") if layer_name else file


def write_network(
    graph: Graph,
    frame: Frame,
    path: PathLike,
    *,
    speeds: Mapping[str, float] | None = None,
    overwrite: bool = False,
    inputs: Iterable[object] = (),
) -> Path:
    """Write a network atomically. The arguments are those of `RoadNetwork.save`."""
    path = check_network_output(path, frame, overwrite=overwrite, inputs=inputs)
    file, layer_name = _split_output_layer(path)
    suffix = file.suffix.lower()
    with atomic_output(file, overwrite=overwrite) as temporary_path:
        if suffix == ".p":
            write_pickle(graph, temporary_path)
            return path
        roads = list_roads(graph, frame, lonlat=suffix in _LONLAT_SUFFIXES, speeds=speeds)
        match suffix:
            case ".geojson":
                write_geojson(roads, temporary_path, in_pixels=frame.transform.is_identity)
            case ".graphml":
                write_graphml(roads, temporary_path, typed=file.name.lower().endswith(".nx.graphml"))
            case ".osm":
                from visadj_plugin.geo.vector.osm import write_osm

                write_osm(roads, temporary_path)
            case ".parquet":
                _write_parquet(roads, temporary_path)
            case ".shp":
                _write_shapefile(roads, temporary_path)
            case ".gpkg" if _is_sqlite_file(file):
                _update_geopackage(roads, file, temporary_path, layer_name or _DEFAULT_LAYER_NAME)
            case _:
                # Buffered in memory, since GDAL does not report every failed write.
                buffer = io.BytesIO()
                driver = "GPKG" if suffix == ".gpkg" else "FlatGeobuf"
                _write_gdal(roads, buffer, driver, layer_name or _DEFAULT_LAYER_NAME)
                temporary_path.write_bytes(buffer.getbuffer())
    return path


def _split_output_layer(path: Path) -> tuple[Path, str | None]:
    """Split off a layer name, which only a GeoPackage can have."""
    file, layer_name = split_layer_name(path)
    return (file, layer_name) if file.suffix.lower() == ".gpkg" else (path, None)


def _write_parquet(roads: RoadTable, path: Path) -> None:
    columns = {}
    for name, values in roads.columns.items():
        values = to_uniform_type(values)
        # pandas would convert masked integers to floats, whereas Arrow infers a nullable type from objects.
        columns[name] = np.array(values.tolist(), object) if np.ma.isMaskedArray(values) else values
    replace(roads, columns=columns).to_geodataframe().to_parquet(path)


def _write_gdal(roads: RoadTable, target: Path | io.BytesIO, driver: str, layer_name: str) -> np.ndarray:
    """Write `roads` with a GDAL driver, and return the geometries as WKB."""
    import shapely
    from pyogrio import errors, raw

    geometries = shapely.to_wkb(roads.to_linestrings())
    columns = [to_uniform_type(values) for values in roads.columns.values()]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        try:
            raw.write(
                target,
                geometries,
                [np.ma.getdata(values) for values in columns],
                list(roads.columns),
                field_mask=[np.ma.getmaskarray(values) for values in columns],
                layer=layer_name,
                driver=driver,
                geometry_type="LineString",
                crs=roads.crs.to_wkt() if roads.crs else None,
                layer_options={"OVERWRITE": "YES"} if driver == "GPKG" else None,
            )
        except (errors.DataSourceError, errors.DataLayerError) as error:
            raise OSError(str(error)) from error
    return geometries


@contextmanager
def _create_gdal_directory(path: Path) -> Iterator[Path]:
    """Yield a temporary directory without "!" in its path, which pyogrio parses as an archive separator."""
    parent = path.parent.absolute()
    with tempfile.TemporaryDirectory(dir=None if "!" in str(parent) else parent) as directory:
        yield Path(directory)


def _write_shapefile(roads: RoadTable, path: Path) -> None:
    """Write a Shapefile and read it back, since GDAL does not report every failed write."""
    from pyogrio import errors, raw

    names = make_unique_names((SHAPEFILE_FIELD_NAMES.get(name, name) for name in roads.columns), max_length=10)
    roads = replace(roads, columns=dict(zip(names, roads.columns.values(), strict=True)))
    with _create_gdal_directory(path) as directory:
        geometries = _write_gdal(roads, directory / "roads.shp", "ESRI Shapefile", _DEFAULT_LAYER_NAME)
        try:
            metadata, _, stored_geometries, columns = raw.read(directory / "roads.shp")
        except (errors.DataSourceError, errors.DataLayerError) as error:
            raise OSError(f"the disk may be full: {error}") from error
        is_schema_complete = len(columns) == len(names) and (metadata["crs"] is None) == (roads.crs is None)
        if not (
            is_schema_complete and np.array_equal(stored_geometries, geometries) and np.array_equal(columns[0], roads.u)
        ):
            raise OSError("the written file is incomplete; the disk may be full")
        for file in directory.iterdir():
            shutil.move(file, path if file.suffix == ".shp" else path.with_suffix(file.suffix))


def _is_sqlite_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with translate_write_errors(path), path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


@contextmanager
def _connect_sqlite(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path)) as connection:
            yield connection
    except sqlite3.Error as error:
        raise OSError(f"SQLite: {error}") from error


def _list_tables(path: Path) -> set[str]:
    with _connect_sqlite(path) as connection:
        return {name for (name,) in connection.execute("SELECT lower(name) FROM sqlite_master WHERE type = 'table'")}


def _check_not_open(path: Path) -> None:
    """Raise OSError if another program is editing the database, since replacing the file would lose its edits."""
    _list_tables(path)  # Closing the last connection merges and removes a journal that a crash left behind.
    if any(path.with_name(path.name + suffix).exists() for suffix in ("-wal", "-journal")):
        raise OSError("it is open for editing in another program; close it there")


def _update_geopackage(roads: RoadTable, source_path: Path, path: Path, layer_name: str) -> None:
    """Copy the GeoPackage `source_path` to `path`, with the layer `layer_name` added or replaced."""
    with _create_gdal_directory(path) as directory:
        copy_path = directory / "roads.gpkg"
        shutil.copyfile(source_path, copy_path)
        original_tables = _list_tables(copy_path)
        with _connect_sqlite(copy_path) as connection:
            query = "SELECT table_name, data_type FROM gpkg_contents WHERE lower(table_name) = lower(?)"
            layer_name, data_type = connection.execute(query, [layer_name]).fetchone() or (layer_name, "features")
        if data_type != "features":
            raise OSError(f"its table {layer_name!r} contains {data_type}; specify another layer as 'file.gpkg:name'")
        _write_gdal(roads, copy_path, "GPKG", layer_name)
        # pyogrio recreates a file that GDAL fails to open, and GDAL does not report every failed write.
        missing_tables = original_tables - _list_tables(copy_path)
        with _connect_sqlite(copy_path) as connection:
            quoted_name = layer_name.replace('"', '""')
            # The spatial index is written last.
            (row_count,) = connection.execute(f'SELECT count(*) FROM "rtree_{quoted_name}_geom"').fetchone()
        if row_count != len(roads) or any(not name.startswith("rtree_") for name in missing_tables):
            raise OSError("the updated copy is incomplete; the file may be corrupt or the disk full")
        _check_not_open(source_path)
        shutil.move(copy_path, path)

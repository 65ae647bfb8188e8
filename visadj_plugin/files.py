"""The output guard of all commands: validation of output paths, and atomic replacement of files."""

import os
import stat
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from shutil import rmtree

from visadj_plugin.errors import InputError

PathLike = str | os.PathLike[str]

# Sidecar suffixes that are appended to the file name, and those that replace its extension.
_APPENDED_SUFFIXES = (".aux.xml", ".ovr", ".msk", "-wal", "-shm", "-journal")
_SHAPEFILE_SUFFIXES = (".shx", ".dbf", ".prj", ".cpg", ".qpj", ".qix", ".sbn", ".sbx", ".shp.xml")
_GEOREFERENCING_SUFFIXES = (".prj", ".wld", ".tfw", ".jgw", ".pgw", ".j2w", ".bpw", ".gfw", ".tab", ".hdr", ".rpb")


@contextmanager
def translate_write_errors(path: PathLike) -> Iterator[None]:
    """Convert an OSError into an InputError that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror or error}). Choose another path.") from error


def split_layer_name(path: Path) -> tuple[Path, str | None]:
    """Split `roads.gpkg:main` into the path `roads.gpkg` and the layer name `main`."""
    file, _, layer = path.name.partition(":")
    return (path.with_name(file), layer) if file and layer and not os.path.lexists(path) else (path, None)


def list_sidecar_files(path: Path, stem_suffixes: tuple[str, ...] = ()) -> list[Path]:
    """Return the existing files that belong to `path`, including those with its stem and one of `stem_suffixes`."""
    if path.suffix.lower() == ".shp":
        stem_suffixes += _SHAPEFILE_SUFFIXES
    names = [path.name + suffix for suffix in _APPENDED_SUFFIXES]
    names += [path.stem + variant for suffix in stem_suffixes for variant in (suffix, suffix.upper())]
    return [path.parent / name for name in dict.fromkeys(names) if os.path.lexists(path.parent / name)]


def check_output(path: PathLike, *, overwrite: bool = False, inputs: Iterable[object] = ()) -> Path:
    """Validate an output file before long computations, and create its parent directory.

    Args:
        path: The output file.
        overwrite: Whether `path` and its sidecar files may exist.
        inputs: The inputs of the command. Items that are not paths are ignored. A directory protects every
            existing file below it.

    Returns:
        `path`, with its parent directory resolved if it contains `..`.

    Raises:
        InputError: `path` is not writable, exists without `overwrite`, or is the same file as an input.
    """
    with translate_write_errors(path):
        path = _resolve_parent(Path(path))
        existing_files = list_sidecar_files(path)
        with suppress(FileNotFoundError):
            path.lstat()  # Unlike exists(), this raises an error for an invalid name.
            existing_files.insert(0, path)
        for file in existing_files:
            if file.exists() and not file.is_file():
                file_type = "a directory" if file.is_dir() else "not a regular file"
                raise InputError(f"{file}: is {file_type}. Specify a file path.")
        _check_not_input(existing_files, inputs)
        if existing_files and not overwrite:
            raise InputError(f"{existing_files[0]}: already exists. Set overwrite (--overwrite) to replace it.")
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    return path


def check_distinct_outputs(*paths: PathLike | None) -> None:
    """Raise InputError if two outputs of one command resolve to the same file. None is ignored."""
    resolved_paths = set()
    for path in filter(None, paths):
        resolved_path = os.path.normcase(os.path.realpath(path))
        if resolved_path in resolved_paths:
            raise InputError(f"{path}: is specified for two outputs. Choose a different path for each.")
        resolved_paths.add(resolved_path)


@contextmanager
def atomic_output(path: PathLike, *, overwrite: bool = False, inputs: Iterable[object] = ()) -> Iterator[Path]:
    """Yield a temporary path with the same file name. On success, rename it and its sidecar files to `path`.

    The arguments are those of `check_output`. A link at `path` is replaced, and its target is left unchanged.
    A replaced file keeps its permissions; a new file gets those that the umask allows.
    """
    path = check_output(path, overwrite=overwrite, inputs=inputs)
    # Not mkdtemp: on Windows, files would inherit its owner-only access list.
    directory = path.with_name(f".writing-{uuid.uuid4().hex[:12]}")
    with translate_write_errors(path):
        directory.mkdir()
        try:
            yield directory / path.name
            if not overwrite:
                check_output(path)  # Another process may have created it in the meantime.
            _commit_files(directory, path)
        finally:
            rmtree(directory, ignore_errors=True)


@contextmanager
def output_directory(path: PathLike) -> Iterator[Path]:
    """Create a directory and yield its resolved path. On failure, remove the created directories that are empty."""
    directory = Path(os.path.realpath(path))
    created_directories = [parent for parent in (directory, *directory.parents) if not os.path.lexists(parent)]
    try:
        with translate_write_errors(path):
            directory.mkdir(parents=True, exist_ok=True)
        yield directory
    except BaseException:
        for created_directory in created_directories:
            with suppress(OSError):
                created_directory.rmdir()
        raise


def _resolve_parent(path: Path) -> Path:
    """Resolve `..`, since `missing/../file` does not exist until `missing` is created."""
    return Path(os.path.realpath(path.parent), path.name) if ".." in path.parts else path


def _get_file_id(path: Path) -> tuple[int, int] | None:
    """Return (device, inode), which is equal for all links to a file, or None if the file is inaccessible."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _check_not_input(existing_files: list[Path], inputs: Iterable[object]) -> None:
    files_by_id = {
        _get_file_id(ancestor): file
        for file in existing_files
        for ancestor in (file, *file.parent.resolve().joinpath(file.name).parents)
    }
    files_by_id.pop(None, None)
    if not files_by_id:
        return
    for item in inputs:
        if not isinstance(item, str | os.PathLike) or not os.fspath(item):
            continue
        input_path = split_layer_name(Path(item))[0]
        for input_file in (input_path, *list_sidecar_files(input_path, _GEOREFERENCING_SUFFIXES)):
            if file := files_by_id.get(_get_file_id(input_file)):
                raise InputError(f"{file}: is an input of this command ({item}). Choose another output path.")


def _commit_files(directory: Path, path: Path) -> None:
    """Flush the files in `directory` and move them next to `path`."""
    mode = stat.S_IMODE(path.stat().st_mode if path.exists() else directory.stat().st_mode & 0o666)
    # The main file is renamed last, so that its sidecar files exist whenever it does.
    files = sorted(directory.iterdir(), key=lambda file: file.name == path.name)
    for file in files:
        with file.open("r+b") as stream:
            os.fsync(stream.fileno())
        with suppress(OSError):  # FAT and some network file systems have no permission bits.
            file.chmod(mode)
    # A stale index, journal or CRS file would be applied to the new file.
    for sidecar in list_sidecar_files(path):
        if not (directory / sidecar.name).exists():
            sidecar.unlink(missing_ok=True)
    for file in files:
        file.replace(path.with_name(file.name))
    with suppress(OSError):  # Windows cannot open a directory.
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

"""Resolve a dataset path to training and validation samples."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike
from visadj_plugin.training.drawings.matrices import contains_matrices, read_matrices, split_matrices
from visadj_plugin.training.drawings.paper_style import IMAGE_SIZE
from visadj_plugin.training.drawings.patches import read_patches
from visadj_plugin.training.drawings.sample import Sample, SampleSource
from visadj_plugin.training.drawings.synthesis import DrawingGenerator
from visadj_plugin.training.recipe import Recipe

_MIN_GRAPH_COUNT = 10  # The 10% validation split then has at least one graph.


def load_drawings(paths: Sequence[PathLike], recipe: Recipe) -> tuple[SampleSource, list[Sample]]:
    """Return the training source and the validation samples. `paths` names one set of matrices or labeled images."""
    if len(paths) != 1:
        raise InputError(f"{paths[1]}: the task adjacency trains on one dataset. Move the files into one directory.")
    if not (path := Path(paths[0])).exists():
        raise InputError(f"{path}: no such file or directory. Check the path.")
    load_sources = _load_matrix_sources if contains_matrices(path) else _load_patch_sources
    train_source, validation_source = load_sources(path, recipe)
    validation_stream = validation_source.iter_samples(np.random.default_rng(0))
    return train_source, list(islice(validation_stream, recipe.pictures.validation))


def _load_matrix_sources(path: Path, recipe: Recipe) -> list[SampleSource]:
    if (recipe.model.window, recipe.model.normalisation) != (IMAGE_SIZE, "ink"):
        raise InputError(
            f"{path}: graphs are drawn at {IMAGE_SIZE} px. Set model.window: {IMAGE_SIZE} and normalisation: ink."
        )
    if len(matrices := read_matrices(path)) < _MIN_GRAPH_COUNT:
        raise InputError(f"{path}: contains {len(matrices)} .npy matrices. Training needs at least {_MIN_GRAPH_COUNT}.")
    splits, style_fractions = split_matrices(matrices), (recipe.pictures.paper_style, recipe.pictures.networkx_style)
    return [DrawingGenerator(splits[name], *style_fractions) for name in ("train", "val")]


def _load_patch_sources(path: Path, recipe: Recipe) -> list[SampleSource]:
    return [read_patches(path / name, recipe) for name in ("train", "val")]

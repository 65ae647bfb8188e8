"""Opening imagery at a model's resolution and normalization, for training and extraction."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from visadj_plugin.files import PathLike
from visadj_plugin.geo.raster.scene import Scene, open_scene
from visadj_plugin.model.settings import ModelSettings

if TYPE_CHECKING:
    from visadj_plugin.geo.aoi import Aoi

_MAX_GSD_RATIO = 2.5  # coarsest input, relative to the model's resolution


def open_for_model(
    paths: PathLike | Sequence[PathLike],
    settings: ModelSettings,
    *,
    bands: Sequence[int] | None = None,
    gsd: float | None = None,
    aoi: "Aoi | None" = None,
) -> Scene:
    """Return the mosaic of `paths` as the input of a model with `settings`."""
    return open_scene(
        paths,
        resolution=settings.resolution,
        bands=bands,
        gsd=gsd,
        max_gsd=_MAX_GSD_RATIO * settings.resolution,
        normalization=settings.normalisation,
        aoi=aoi,
    )

"""The validation regions of a recipe, predicted by one model."""

from collections.abc import Sequence

from visadj_plugin.inference.predictor import Predictor
from visadj_plugin.training.data.loading import cache_pixels, load_regions
from visadj_plugin.training.recipe import read_recipe, read_recipe_keys
from visadj_plugin.training.validation import Validation


def predict_validation_set(predictor: Predictor, config: str, data: Sequence[str]) -> Validation:
    """Return the predictions on the `val` splits of `data` and on the tiles that `config` sets aside."""
    keys = {"set_aside": read_recipe_keys(config).get("set_aside", ()), "max_cached_pixels": 0}
    recipe = read_recipe(keys | {"model": predictor.settings.model_dump()})
    return Validation(predictor, [cache_pixels(region) for region in load_regions(data, recipe)[1]])

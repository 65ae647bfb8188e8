"""Recipes with several stages, such as a teacher, its labels, a student and a graph head."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from visadj_plugin.errors import InputError
from visadj_plugin.model.io.source import ModelSource, find_model
from visadj_plugin.model.settings import format_validation_error
from visadj_plugin.training.data.labeling import label_imagery
from visadj_plugin.training.data.model_labels import MANIFEST_FILE, is_model_labelled
from visadj_plugin.training.recipe import merge_recipe_keys, read_recipe
from visadj_plugin.training.run import TrainingRun
from visadj_plugin.training.run_state import CHECKPOINT, check_output_directory

log = logging.getLogger(__name__)

GIVEN_LABELS = "given"


class Stage(BaseModel):
    """One entry of a recipe's `stages`. Its other keys are recipe keys, which override those outside `stages`."""

    model_config = ConfigDict(extra="allow")

    name: str = Field(pattern=r"^[\w-]+$", description="Name of the stage, and of its output directory.")
    init: str | None = Field(None, description="An earlier stage whose model is fine-tuned.")
    label_with: str | None = Field(
        None, description="An earlier stage. Instead of training, its model labels the model-labelled images anew."
    )
    model_labels: list[str] = Field(
        [GIVEN_LABELS], description="Soft targets to train on: earlier labelling stages, and `given` for the data's."
    )


class StagedRecipe(BaseModel):
    """The stages of a recipe, and the recipe keys that they share."""

    model_config = ConfigDict(extra="allow")

    stages: list[Stage] = Field(min_length=1, max_length=100)

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        models, labels = set[str | None]({None}), {GIVEN_LABELS}
        for stage in self.stages:
            if stage.name in models | labels:
                raise ValueError(f"the stage name {stage.name!r} is reserved or repeated")
            if not ({stage.init, stage.label_with} <= models and set(stage.model_labels) <= labels):
                raise ValueError(f"stage {stage.name!r}: init, label_with and model_labels must name earlier stages")
            teacher = self.get_stage_keys(stage).get("teacher")
            if teacher in [other.name for other in self.stages] and teacher not in models:
                raise ValueError(f"stage {stage.name!r}: teacher={teacher!r} is not an earlier training stage")
            (labels if stage.label_with else models).add(stage.name)
        if self.stages[-1].label_with:
            raise ValueError("the last stage must train a model")
        return self

    def get_stage_keys(self, stage: Stage) -> dict[str, Any]:
        """Return the recipe keys of `stage`."""
        return merge_recipe_keys(self.model_extra, stage.model_extra)

    def get_stage_directory(self, name: str, output_directory: Path) -> Path:
        """Return the output directory of the stage `name`. The last stage writes to `output_directory` itself."""
        return output_directory if name == self.stages[-1].name else output_directory / "training" / "stages" / name


def parse_staged_recipe(keys: dict[str, Any]) -> StagedRecipe:
    """Return the stages in `keys`, after validating every stage so that no error surfaces hours later."""
    try:
        recipe = StagedRecipe.model_validate(keys)
    except ValidationError as error:
        raise InputError(f"The recipe: {format_validation_error(error)}. docs/training.md explains stages.") from error
    for stage in recipe.stages:
        if read_recipe(recipe.get_stage_keys(stage)).devices > 1:
            raise InputError(f"Stage {stage.name!r}: devices must be 1. Run the stage as a recipe of its own.")
    return recipe


def run_stages(recipe: StagedRecipe, run: TrainingRun) -> ModelSource:
    """Run every stage in order, and return the last stage's model."""
    directories = [recipe.get_stage_directory(stage.name, run.output_directory) for stage in recipe.stages]
    if not run.resume:
        for directory in directories:
            check_output_directory(directory, resume=False, overwrite=run.overwrite)
        # A resume must not take the stages of the previous run for those of this run.
        for directory in directories[:-1]:
            (directory / MANIFEST_FILE).unlink(missing_ok=True)
        for directory in directories:
            (directory / CHECKPOINT).unlink(missing_ok=True)
    else:
        check_output_directory(directories[0], resume=True, overwrite=False)
    for stage in recipe.stages:
        run_stage(recipe, stage, run)
    return find_model(run.output_directory)


def run_stage(recipe: StagedRecipe, stage: Stage, run: TrainingRun) -> None:
    """Run or resume one stage, whose inputs must exist."""
    log.info("Stage %s.", stage.name)

    def get_directory(name: str) -> Path:
        return recipe.get_stage_directory(name, run.output_directory)

    directory = get_directory(stage.name)
    given_labels = [Path(path) for path in run.data if is_model_labelled(Path(path))]
    if stage.label_with:
        if not given_labels:
            raise InputError(f"Stage {stage.name!r} needs a model-labelled directory in the data. Add one.")
        if not (directory / MANIFEST_FILE).exists():
            images = [path / "images" for path in given_labels]
            model = get_directory(stage.label_with)
            label_imagery(images, directory, model=model, device=run.device, overwrite=True, progress=run.progress)
        return
    data = [path for path in run.data if Path(path) not in given_labels]
    for name in stage.model_labels:
        data += given_labels if name == GIVEN_LABELS else [get_directory(name)]
    keys = recipe.get_stage_keys(stage)
    if keys.get("teacher") in [other.name for other in recipe.stages]:
        keys = keys | {"teacher": str(get_directory(keys["teacher"]))}
    replace(
        run,
        data=data,
        output_directory=directory,
        config=keys,
        graph_head=run.graph_head if stage is recipe.stages[-1] else None,
        init=get_directory(stage.init) if stage.init else run.init if stage is recipe.stages[0] else None,
        resume=(directory / CHECKPOINT).exists(),
        overwrite=True,
    ).train_model()

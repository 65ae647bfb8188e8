"""Shared options, error reporting and progress display of the commands."""

import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from visadj_plugin.errors import InputError
from visadj_plugin.extras import translate_missing_extra

_LOG_INTERVAL_SECONDS = 30
PATH = click.Path(path_type=Path)
POSITIVE = click.FloatRange(min=0, min_open=True)


def _parse_band_indices(context: click.Context, option: click.Parameter, text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(token) for token in text.replace(",", " ").split()]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of band indices, such as 5,3,2.") from None


def _parse_image_size(context: click.Context, option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (size := re.fullmatch(r"([1-9]\d{0,8})(?:[x, ]+([1-9]\d{0,8}))?", text.strip().lower())):
        raise click.BadParameter(f"{text!r} is not a size in pixels, such as 1300 or 1300x900.")
    return int(size[1]), int(size[2] or size[1])


def _enter_remote_access(context: click.Context, option: click.Parameter, is_allowed: bool) -> None:
    from visadj_plugin.geo.remote import remote_access

    context.with_resource(remote_access(is_allowed))


output = click.option("-o", "--output", type=PATH, required=True, help="Output path.")
overwrite = click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
gsd = click.option("--gsd", type=POSITIVE, metavar="METRES", help="Pixel size of an image without georeferencing.")
bands = click.option(
    "--bands", callback=_parse_band_indices, metavar="R,G,B", help="Red, green and blue band indices, from 1."
)
drawn_at = click.option(
    "--drawn-at", callback=_parse_image_size, metavar="SIZE", help="Image size that pixel labels refer to."
)
aoi = click.option("--aoi", metavar="AOI", help="Area of interest: a polygon layer, a raster or WEST,SOUTH,EAST,NORTH.")
speeds = click.option("--speeds", type=PATH, metavar="CSV", help="Speed table that replaces the default one.")
allow_remote = click.option(
    "--allow-remote",
    is_flag=True,
    expose_value=False,
    callback=_enter_remote_access,
    help="Let inputs be URLs or refer to the network.",
)
device = click.option("--device", default="auto", show_default=True, help="auto, cpu, cuda, cuda:1 or mps.")
model = click.option("--model", help="Model directory, checkpoint or Hugging Face name. [default: starter]")
model_config = click.option(
    "--model-config", type=PATH, metavar="YAML", help="SAM-Road config of the checkpoint in --model."
)


def pop_model_option(options: dict[str, Any]) -> Any:
    """Remove `model` and `model_config` from `options`, and return the `model` argument of the Python API."""
    from visadj_plugin.model.io.source import find_model

    name, config = options.pop("model"), options.pop("model_config")
    return name if config is None else find_model(name, config)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


class CommandGroup(click.Group):
    """Command group that logs to stderr and reports an InputError as a message with exit status 2."""

    def invoke(self, ctx: click.Context) -> Any:
        logger = logging.getLogger("visadj_plugin")
        handler = _StderrHandler()
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        try:
            with translate_missing_extra("This command"):
                return super().invoke(ctx)
        except InputError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(2)
        finally:
            logger.removeHandler(handler)


class _ProgressLogger:
    """Progress callback for a stderr that is not a terminal. It prints a line at intervals."""

    def __init__(self, label: str):
        self._label = label
        # A calling program, such as the QGIS plug-in, sets VISADJ_PROGRESS=all to receive every update.
        self._interval_seconds = 0 if os.environ.get("VISADJ_PROGRESS") == "all" else _LOG_INTERVAL_SECONDS
        self._start_count: int | None = None
        self._start_time = self._last_log_time = time.monotonic()

    def __call__(self, completed: int, total: int) -> None:
        now = time.monotonic()
        if self._start_count is None:  # Exclude resumed work from the speed estimate.
            self._start_count, self._start_time = completed, now
        if completed > self._start_count and now - self._last_log_time >= self._interval_seconds:
            self._last_log_time = now
            seconds = round((now - self._start_time) * (total - completed) / (completed - self._start_count))
            click.echo(f"{self._label}: {completed} of {total}, {timedelta(seconds=seconds)} remaining", err=True)


@contextmanager
def show_progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a callback (completed, total) that reports progress on stderr: a bar on a terminal, otherwise lines."""
    if not sys.stderr.isatty():
        yield _ProgressLogger(label)
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), speed_estimate_period=900) as bar:
        task = bar.add_task(label, total=None)

        def update_progress(completed: int, total: int) -> None:
            if bar.tasks[0].total is None:
                bar.reset(task, total=total, completed=completed)
            bar.update(task, completed=completed, total=total)

        yield update_progress

"""The `visadj` command. Each command imports its implementation lazily, so that `--help` starts quickly."""

import click

from visadj_plugin.cli.adjacency import adjacency
from visadj_plugin.cli.benchmark import benchmark
from visadj_plugin.cli.common import CommandGroup
from visadj_plugin.cli.demo import demo
from visadj_plugin.cli.diff import diff
from visadj_plugin.cli.extract import extract
from visadj_plugin.cli.label import label
from visadj_plugin.cli.qgis_plugin import qgis_plugin
from visadj_plugin.cli.score import compare, score
from visadj_plugin.cli.train import train
from visadj_plugin.cli.vectorize import vectorize
from visadj_plugin.cli.view import view

_COMMANDS = [extract, train, label, benchmark, score, compare, diff, vectorize, view, adjacency, qgis_plugin, demo]


@click.group(cls=CommandGroup, commands=_COMMANDS)
@click.version_option(package_name="visadj-road")
def main() -> None:
    """Extract road networks from aerial and satellite images, and graphs from node-link drawings."""

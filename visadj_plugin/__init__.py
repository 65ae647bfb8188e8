"""Road networks from overhead imagery. Each public name is imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

from visadj_plugin.extras import translate_missing_extra

_EXPORT_MODULES = {
    "DrawnGraph": "drawings.result",
    "Graph": "graph.core",
    "InputError": "errors",
    "NetworkDiff": "metrics.diff.result",
    "RoadNetwork": "geo.network",
    "benchmark": "extraction.benchmark",
    "compare": "metrics.bootstrap",
    "convert_drawings": "drawings.adjacency",
    "diff": "metrics.diff.result",
    "extract_roads": "extraction.extract",
    "find_model": "model.io.source",
    "label_imagery": "training.data.labeling",
    "length_f1": "metrics.length",
    "read_adjacency": "drawings.adjacency",
    "read_network": "geo.vector.layers",
    "run_demo": "demo.run",
    "score": "metrics.scoring",
    "score_adjacency": "metrics.adjacency",
    "score_files": "metrics.from_files",
    "score_tiles": "metrics.scoring",
    "train": "training.train",
    "vectorize": "geo.masks.vectorization",
    "view": "report.viewing",
    "write_qgis_plugin": "qgis.archive",
}

if TYPE_CHECKING:
    from visadj_plugin.demo.run import run_demo as run_demo
    from visadj_plugin.drawings.adjacency import convert_drawings as convert_drawings
    from visadj_plugin.drawings.adjacency import read_adjacency as read_adjacency
    from visadj_plugin.drawings.result import DrawnGraph as DrawnGraph
    from visadj_plugin.errors import InputError as InputError
    from visadj_plugin.extraction.benchmark import benchmark as benchmark
    from visadj_plugin.extraction.extract import extract_roads as extract_roads
    from visadj_plugin.geo.masks.vectorization import vectorize as vectorize
    from visadj_plugin.geo.network import RoadNetwork as RoadNetwork
    from visadj_plugin.geo.vector.layers import read_network as read_network
    from visadj_plugin.graph.core import Graph as Graph
    from visadj_plugin.metrics.adjacency import score_adjacency as score_adjacency
    from visadj_plugin.metrics.bootstrap import compare as compare
    from visadj_plugin.metrics.diff.result import NetworkDiff as NetworkDiff
    from visadj_plugin.metrics.diff.result import diff as diff
    from visadj_plugin.metrics.from_files import score_files as score_files
    from visadj_plugin.metrics.length import length_f1 as length_f1
    from visadj_plugin.metrics.scoring import score as score
    from visadj_plugin.metrics.scoring import score_tiles as score_tiles
    from visadj_plugin.model.io.source import find_model as find_model
    from visadj_plugin.qgis.archive import write_qgis_plugin as write_qgis_plugin
    from visadj_plugin.report.viewing import view as view
    from visadj_plugin.training.data.labeling import label_imagery as label_imagery
    from visadj_plugin.training.train import train as train
else:
    # Hidden from type checkers, so that they report a misspelled name.
    __all__ = list(_EXPORT_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _EXPORT_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with translate_missing_extra(f"{__name__}.{name}"):
            return getattr(import_module(f"{__name__}.{_EXPORT_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__

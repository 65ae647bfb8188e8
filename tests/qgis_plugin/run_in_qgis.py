"""Runs in the Python of QGIS: loads a styled result, cancels a run, and prints what it observed as JSON."""

import json
import sys
from pathlib import Path

from qgis.core import (
    QgsApplication,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingOutputLayerDefinition,
    QgsProject,
    QgsVectorLayer,
)

plugin_directory, image, roads, output_directory = sys.argv[1:]
application = QgsApplication([], False)
application.initQgis()
sys.path += [plugin_directory, str(Path(application.pkgDataPath(), "python/plugins"))]
plugin = __import__("visadj_road").classFactory(None)
plugin.initProcessing()


def run_algorithm(name, feedback, **parameters):
    context, path = QgsProcessingContext(), f"{output_directory}/{name}.gpkg"
    parameters["OUTPUT"] = QgsProcessingOutputLayerDefinition(path, QgsProject.instance())
    algorithm = application.processingRegistry().createAlgorithmById(f"visadj:{name}")
    return algorithm.run(parameters, context, feedback)[1], context


feedback = QgsProcessingFeedback()
_, context = run_algorithm("diff", feedback, REFERENCE=roads, ROADS=roads)
(source,) = context.layersToLoadOnCompletion()
layer = QgsVectorLayer(source)
context.layerToLoadOnCompletionDetails(source).postProcessor().postProcessLayer(layer, context, feedback)
report = {"categories": [category.value() for category in layer.renderer().categories()]}


class CancelingFeedback(QgsProcessingFeedback):
    def pushCommandInfo(self, text):
        self.cancel()


report["is_completed_after_cancel"] = run_algorithm("extract", CancelingFeedback(), INPUT=image)[0]
print(json.dumps(report), flush=True)

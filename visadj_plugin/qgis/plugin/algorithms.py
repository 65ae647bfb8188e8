"""The Processing algorithms. Each converts its parameters to the arguments of one `visadj` command."""

from __future__ import annotations  # QGIS 3 for macOS bundles Python 3.9.

import json
from pathlib import Path

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsProcessing,
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingOutputNumber,
    QgsProcessingParameterExtent,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterFile,
    QgsProcessingParameterNumber,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterString,
    QgsProcessingParameterVectorDestination,
)

from .command import run_command
from .styles import StylePostProcessor

_DOUBLE = QgsProcessingParameterNumber.Double
# QGIS deletes a post-processor once it has run or been replaced, and needs the Python object to live until then.
_post_processors: list[StylePostProcessor] = []


class _Parameters:
    """Conversion of the parameter values of one run to command-line strings. An unset value is None."""

    def __init__(
        self,
        algorithm: QgsProcessingAlgorithm,
        values: dict,
        context: QgsProcessingContext,
        feedback: QgsProcessingFeedback,
    ):
        self.algorithm, self.values, self.context, self.feedback = algorithm, values, context, feedback

    def get_text(self, name: str) -> str | None:
        return self.algorithm.parameterAsString(self.values, name, self.context) or None

    def get_raster_path(self, name: str) -> str | None:
        layer = self.algorithm.parameterAsRasterLayer(self.values, name, self.context)
        return None if layer is None else layer.source()

    def export_vector_layer(self, name: str) -> str:
        """Return the layer as a GeoPackage. QGIS exports other formats, selections and filtered layers."""
        path, layer_name = self.algorithm.parameterAsCompatibleSourceLayerPathAndLayerName(
            self.values, name, self.context, ["gpkg"], "gpkg", self.feedback
        )
        return f"{path}:{layer_name}" if layer_name else path

    def format_bounds(self, name: str) -> str | None:
        wgs84 = QgsCoordinateReferenceSystem("EPSG:4326")
        box = self.algorithm.parameterAsExtent(self.values, name, self.context, wgs84)
        return None if box.isEmpty() else f"{box.xMinimum()},{box.yMinimum()},{box.xMaximum()},{box.yMaximum()}"


class _CommandAlgorithm(QgsProcessingAlgorithm):
    """Base class of an algorithm that runs the subcommand `COMMAND`. The camel-case methods override those of QGIS."""

    COMMAND = TITLE = ""
    SWITCHES: tuple[str, ...] = ()

    def name(self) -> str:
        return self.COMMAND

    def displayName(self) -> str:
        return self.TITLE

    def shortHelpString(self) -> str:
        return self.__doc__

    def createInstance(self) -> _CommandAlgorithm:
        return type(self)()

    def initAlgorithm(self, config: dict | None = None) -> None:
        self.add_inputs()
        self.addParameter(QgsProcessingParameterVectorDestination("OUTPUT", "Roads", QgsProcessing.TypeVectorLine))

    def processAlgorithm(self, values: dict, context: QgsProcessingContext, feedback: QgsProcessingFeedback) -> dict:
        inputs, options = self.build_arguments(_Parameters(self, values, context, feedback))
        output_path = self.parameterAsOutputLayer(values, "OUTPUT", context)
        # The command replaces one layer of a GeoPackage and keeps the others, so the layer to load must be named.
        layer_name = Path(output_path).stem if output_path.lower().endswith(".gpkg") else None
        options["output"] = f"{output_path}:{layer_name}" if layer_name else output_path
        flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
        # QGIS replaces the destination of every algorithm. The command still refuses to replace an input.
        stdout = run_command([self.COMMAND, *flags, *self.SWITCHES, "--overwrite", "--", *inputs], feedback)
        feedback.pushInfo(stdout.strip())
        if context.willLoadLayerOnCompletion(output_path):
            layers = context.layersToLoadOnCompletion()
            source = f"{output_path}|layername={layer_name}" if layer_name else output_path
            layers[source] = layers.pop(output_path)
            context.setLayersToLoadOnCompletion(layers)
            _post_processors.append(StylePostProcessor())
            context.layerToLoadOnCompletionDetails(source).setPostProcessor(_post_processors[-1])
        return {"OUTPUT": output_path, **self.parse_results(stdout)}

    def add_inputs(self) -> None:
        raise NotImplementedError

    def build_arguments(self, parameters: _Parameters) -> tuple[list[str], dict[str, str | None]]:
        """Return the positional arguments, and the options by name."""
        raise NotImplementedError

    def parse_results(self, stdout: str) -> dict:
        return {}


class ExtractAlgorithm(_CommandAlgorithm):
    """Extracts a routable road network from aerial or satellite imagery. A canceled run resumes when repeated."""

    COMMAND, TITLE = "extract", "Extract roads"

    def add_inputs(self) -> None:
        self.addParameter(QgsProcessingParameterRasterLayer("INPUT", "Imagery"))
        self.addParameter(QgsProcessingParameterExtent("AOI", "Area of interest", optional=True))
        self.addParameter(
            QgsProcessingParameterNumber("MIN_CONFIDENCE", "Minimum confidence", _DOUBLE, 0, minValue=0, maxValue=1)
        )
        self.addParameter(QgsProcessingParameterString("BANDS", "Red, green and blue bands, as 5,3,2", optional=True))
        directory = QgsProcessingParameterFile.Folder
        self.addParameter(QgsProcessingParameterFile("MODEL", "Model directory", directory, optional=True))

    def build_arguments(self, parameters: _Parameters) -> tuple[list[str], dict[str, str | None]]:
        return [parameters.get_raster_path("INPUT")], {
            "aoi": parameters.format_bounds("AOI"),
            "min-confidence": parameters.get_text("MIN_CONFIDENCE"),
            "bands": parameters.get_text("BANDS"),
            "model": parameters.get_text("MODEL"),
        }


class DiffAlgorithm(_CommandAlgorithm):
    """Compares extracted roads with an existing map. Each line gets the status new, missing or matched."""

    COMMAND, TITLE, SWITCHES = "diff", "Diff roads against a map", ("--json",)

    def add_inputs(self) -> None:
        line_types = [QgsProcessing.TypeVectorLine]
        self.addParameter(QgsProcessingParameterFeatureSource("REFERENCE", "Existing map", line_types))
        self.addParameter(QgsProcessingParameterFeatureSource("ROADS", "Extracted roads", line_types))
        self.addParameter(QgsProcessingParameterRasterLayer("IMAGE", "Imagery, for the imaged area", optional=True))
        self.addParameter(QgsProcessingParameterExtent("AOI", "Area of interest", optional=True))
        self.addParameter(
            QgsProcessingParameterNumber("TOLERANCE", "Tolerance in metres", _DOUBLE, optional=True, minValue=0)
        )
        for status in ("new", "missing", "matched"):
            self.addOutput(QgsProcessingOutputNumber(f"{status.upper()}_KM", f"Length of {status} roads in km"))

    def build_arguments(self, parameters: _Parameters) -> tuple[list[str], dict[str, str | None]]:
        return [parameters.export_vector_layer("REFERENCE"), parameters.export_vector_layer("ROADS")], {
            "image": parameters.get_raster_path("IMAGE"),
            "aoi": parameters.format_bounds("AOI"),
            "tolerance": parameters.get_text("TOLERANCE"),
        }

    def parse_results(self, stdout: str) -> dict:
        return {name.upper(): length for name, length in json.loads(stdout).items()}


class VectorizeAlgorithm(_CommandAlgorithm):
    """Traces a routable road network in a road mask or a probability raster, without a model."""

    COMMAND, TITLE = "vectorize", "Vectorize a road mask"

    def add_inputs(self) -> None:
        self.addParameter(QgsProcessingParameterRasterLayer("INPUT", "Mask"))
        self.addParameter(QgsProcessingParameterString("ROAD_VALUES", "Road values of a class mask", optional=True))

    def build_arguments(self, parameters: _Parameters) -> tuple[list[str], dict[str, str | None]]:
        return [parameters.get_raster_path("INPUT")], {"road-values": parameters.get_text("ROAD_VALUES")}

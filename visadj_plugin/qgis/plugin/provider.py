"""Registration of the Processing provider and its setting."""

from processing.core.ProcessingConfig import ProcessingConfig, Setting
from qgis.core import QgsApplication, QgsProcessingProvider

from .algorithms import DiffAlgorithm, ExtractAlgorithm, VectorizeAlgorithm
from .command import EXECUTABLE_SETTING


class VisadjProvider(QgsProcessingProvider):
    """The provider of the three algorithms. Its methods override those of QGIS."""

    def id(self) -> str:
        return "visadj"

    def name(self) -> str:
        return "VisAdj Road"

    def load(self) -> bool:
        ProcessingConfig.settingIcons[self.name()] = self.icon()
        description = "Path of the visadj executable (empty: the installation that wrote this plug-in)"
        ProcessingConfig.addSetting(Setting(self.name(), EXECUTABLE_SETTING, description, "", valuetype=Setting.FILE))
        ProcessingConfig.readSettings()
        self.refreshAlgorithms()
        return True

    def unload(self) -> None:
        ProcessingConfig.removeSetting(EXECUTABLE_SETTING)

    def loadAlgorithms(self) -> None:
        for algorithm_type in (ExtractAlgorithm, DiffAlgorithm, VectorizeAlgorithm):
            self.addAlgorithm(algorithm_type())

    def supportedOutputVectorLayerExtensions(self) -> list[str]:
        return ["gpkg", "geojson", "fgb", "shp"]

    def supportsNonFileBasedOutput(self) -> bool:
        return False


class VisadjPlugin:
    """The plug-in object, with the methods that QGIS calls."""

    def initProcessing(self) -> None:
        self.provider = VisadjProvider()
        QgsApplication.processingRegistry().addProvider(self.provider)

    def initGui(self) -> None:
        self.initProcessing()

    def unload(self) -> None:
        QgsApplication.processingRegistry().removeProvider(self.provider)

"""Styles of the result layers."""

from qgis.core import (
    QgsCategorizedSymbolRenderer,
    QgsGraduatedSymbolRenderer,
    QgsLineSymbol,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingLayerPostProcessorInterface,
    QgsRendererCategory,
    QgsRendererRange,
    QgsVectorLayer,
)

_STATUS_SYMBOLS = {"new": ("#00b8d4", 0.9), "missing": ("#ff46ff", 0.9), "matched": ("#b0b0b0", 0.4)}
_CONFIDENCE_RANGES = ((0.0, 0.6, "#31688e"), (0.6, 0.8, "#35b779"), (0.8, 1.0, "#fde725"))


def _create_symbol(color: str, width_mm: float) -> QgsLineSymbol:
    return QgsLineSymbol.createSimple({"color": color, "width": str(width_mm), "capstyle": "round"})


class StylePostProcessor(QgsProcessingLayerPostProcessorInterface):
    """Colors a loaded layer by `status` if it has that field, and otherwise by `confidence`."""

    def postProcessLayer(
        self, layer: QgsVectorLayer, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> None:
        if "status" in layer.fields().names():
            categories = [
                QgsRendererCategory(status, _create_symbol(*symbol), status)
                for status, symbol in _STATUS_SYMBOLS.items()
            ]
            layer.setRenderer(QgsCategorizedSymbolRenderer("status", categories))
        else:
            ranges = [
                QgsRendererRange(low, high, _create_symbol(color, 0.7), f"confidence {low:g} to {high:g}")
                for low, high, color in _CONFIDENCE_RANGES
            ]
            layer.setRenderer(QgsGraduatedSymbolRenderer("confidence", ranges))
        layer.triggerRepaint()

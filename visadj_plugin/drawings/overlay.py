"""Rendering of an extracted graph over its drawing."""

from pathlib import Path

import cv2
import numpy as np

from visadj_plugin.errors import InputError
from visadj_plugin.files import PathLike, atomic_output
from visadj_plugin.graph.core import Graph

_GREEN, _ORANGE = (0, 150, 70), (255, 110, 0)
_HIGH_CONFIDENCE = 0.9
_MAX_SIZE_PX = 2048


def check_overlay_format(path: PathLike) -> None:
    """Raise InputError unless `path` has the extension .png."""
    if Path(path).suffix.lower() != ".png":
        raise InputError(f"{path}: an overlay is a PNG image. Use the extension .png.")


def write_overlay(drawing: np.ndarray, graph: Graph, path: PathLike, *, overwrite: bool = False) -> None:
    """Write `graph` over a faded `drawing`. Nodes show their matrix row, and low-confidence edges are orange."""
    if (scale := _MAX_SIZE_PX / max(drawing.shape)) < 1:
        size = np.maximum(np.array(drawing.shape[1::-1]) * scale, 1).astype(int).tolist()
        drawing = cv2.resize(drawing, size, interpolation=cv2.INTER_AREA)
        graph = graph.transform_nodes(lambda points: points * scale)
    image, unit = cv2.convertScaleAbs(drawing, alpha=0.35, beta=160), max(1.0, max(drawing.shape) / 600)
    centers, width, font = graph.nodes.astype(int), round(unit), cv2.FONT_HERSHEY_SIMPLEX
    for (start, end), confidence in zip(centers[graph.edges].tolist(), graph.confidence, strict=True):
        cv2.line(image, start, end, _GREEN if confidence >= _HIGH_CONFIDENCE else _ORANGE, width, cv2.LINE_AA)
    for index, (x, y) in enumerate(centers.tolist()):
        # Offset from the center, so that the drawing's node label stays visible.
        max_position = np.subtract(image.shape[1::-1], 8 * unit)
        x, y = np.clip((x + 13 * unit, y - 13 * unit), 8 * unit, max_position).astype(int).tolist()
        cv2.circle(image, (x, y), round(8 * unit), _GREEN, -1, cv2.LINE_AA)
        text_width, text_height = cv2.getTextSize(str(index), font, 0.35 * unit, width)[0]
        text_origin = (x - text_width // 2, y + text_height // 2)
        cv2.putText(image, str(index), text_origin, font, 0.35 * unit, (255,) * 3, width, cv2.LINE_AA)
    with atomic_output(path, overwrite=overwrite) as temporary_path:
        temporary_path.write_bytes(cv2.imencode(".png", image[..., ::-1])[1].data)

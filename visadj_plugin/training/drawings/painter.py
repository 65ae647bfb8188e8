"""Anti-aliased rendering of shapes, lines and text into an image and its stroke map."""

from functools import lru_cache

import cv2
import numpy as np
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D

from visadj_plugin.training.drawings.sample import NODE_STROKE_VALUE

Color = tuple[float, ...]
_MIN_STROKE_WIDTH = 1.6  # Pixels. A thinner anti-aliased line would not reach 255 in the stroke map.


@lru_cache(maxsize=4096)
def _build_text_path(text: str, font: str) -> Path:
    """Return `text` centered, at size 1 and with y pointing down. `font` must be bundled with matplotlib."""
    path = TextPath((0, 0), text, 1, FontProperties(family=font))
    points = np.asarray(path.vertices)
    return Path((points - ((points[:, 0].min() + points[:, 0].max()) / 2, 0.33)) * (1, -1), path.codes)


class Painter:
    """Points are (x, y) in pixels."""

    def __init__(self, size: int, background: Color = (1, 1, 1)):
        self.image_renderer, self.stroke_renderer = RendererAgg(size, size, 72), RendererAgg(size, size, 72)
        self.flip_y = Affine2D().scale(1, -1).translate(0, size)
        for renderer, color in ((self.image_renderer, background), (self.stroke_renderer, (0, 0, 0))):
            pixel = np.array([*(round(255 * band) for band in color), 255], np.uint8)
            np.asarray(renderer.buffer_rgba()).view(np.uint32)[:] = pixel.view(np.uint32)

    def _draw_path(
        self, renderer: RendererAgg, path: Path, width: float, color: Color, fill: Color | None, dash: float = 0
    ) -> None:
        context = renderer.new_gc()
        context.set_snap(False)
        context.set_linewidth(width)
        context.set_foreground((*color, 1.0)[:4], isRGBA=True)  # type: ignore[arg-type]
        if dash:
            context.set_dashes(0, [dash, dash / 2])
        renderer.draw_path(context, path, self.flip_y, fill)  # type: ignore[arg-type]

    def draw_edge(self, points: np.ndarray, width: float, color: Color, dash: float = 0) -> None:
        self._draw_path(self.image_renderer, path := Path(points), width, color, None, dash)
        self._draw_path(self.stroke_renderer, path, max(width, _MIN_STROKE_WIDTH), (1, 1, 1), None)

    def mark_node(self, outline: np.ndarray, width: float) -> None:
        """Mark a node in the stroke map."""
        self._draw_path(
            self.stroke_renderer, _close_path(outline), width, (NODE_STROKE_VALUE,) * 3, (NODE_STROKE_VALUE,) * 3
        )

    def draw_polygon(self, outline: np.ndarray, width: float, color: Color, fill: Color | None) -> None:
        self._draw_path(self.image_renderer, _close_path(outline), width, color, fill)

    def draw_text(self, text: str, font: str, center: np.ndarray, size: float, color: Color) -> None:
        text_path = _build_text_path(text, font)
        self._draw_path(
            self.image_renderer, Path(np.asarray(text_path.vertices) * size + center, text_path.codes), 0, color, color
        )

    def read_buffers(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the RGB image [H, W, 3] and the stroke map [H, W], both uint8."""
        image, strokes = (
            np.asarray(renderer.buffer_rgba()) for renderer in (self.image_renderer, self.stroke_renderer)
        )
        return cv2.cvtColor(image, cv2.COLOR_RGBA2RGB), cv2.extractChannel(strokes, 0)


def _close_path(outline: np.ndarray) -> Path:
    return Path(np.vstack([outline, outline[:1]]), closed=True)

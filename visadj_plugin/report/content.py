"""The data that a map or an overlay shows."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from visadj_plugin.geo.frame import Frame
from visadj_plugin.geo.raster.scene import Scene
from visadj_plugin.geo.roads import RoadTable
from visadj_plugin.metrics import DIFF_STATUSES

MATCH_RADIUS_M = 5.0
# Viridis without its darkest part, which has no contrast with imagery.
CONFIDENCE_COLORS = cv2.applyColorMap(np.linspace([70], [255], 21).astype(np.uint8), cv2.COLORMAP_VIRIDIS)[:, 0, ::-1]
CLASS_COLORS = {
    "missed": (255, 70, 255),
    "false": (255, 60, 30),
    "new": (0, 229, 255),
    "missing": (255, 70, 255),
    "matched": (225, 225, 225),
}


@dataclass(frozen=True)
class Content:
    """The layers of a report. All points are in the pixel coordinates of `grid`.

    Attributes:
        title: The name of the image or of the road file.
        grid: A north-up pixel grid.
        scene: The imagery on `grid`, if there is any.
        imagery_box: The part (x0, y0, x1, y1) of `grid` whose imagery is included.
        roads: The roads.
        is_at_border: The mask of junctions at which the image border clips a road.
        truth_name: The name of the ground truth.
        errors: The "missed" and "false" segments, if there is a ground truth.
        scores: The scores against the ground truth, by display name.
    """

    title: str
    grid: Frame
    scene: Scene | None
    imagery_box: np.ndarray
    roads: RoadTable
    is_at_border: np.ndarray
    truth_name: str = ""
    errors: dict[str, RoadTable] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)

    @property
    def statuses(self) -> np.ndarray | None:
        """The `status` of each road if the roads are the output of `diff`, otherwise None."""
        values = self.roads.columns.get("status")
        return values if values is not None and set(values.tolist()) <= set(DIFF_STATUSES) else None

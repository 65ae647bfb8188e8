"""Square blocks of channels around the crops' centers: from the regions, or from an atlas on the device."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from visadj_plugin.model.devices import get_thread_count
from visadj_plugin.training.data.crops import Crops
from visadj_plugin.training.data.regions import LabeledRegion
from visadj_plugin.training.data.targets import CHANNEL_COUNT, read_channels
from visadj_plugin.training.recipe import Labels


def read_blocks(regions: Sequence[LabeledRegion], crops: Crops, size: int, labels: Labels) -> Tensor:
    """Return uint8 blocks [B, size, size, CHANNEL_COUNT]. Regions that are not cached are read from disk."""
    corners = (crops.centers - size // 2).tolist()
    blocks = [
        read_channels(regions[index], (x, y, x + size, y + size), labels)
        for index, (x, y) in zip(crops.region_indices, corners, strict=True)
    ]
    return torch.from_numpy(np.stack(blocks))


class Atlas:
    """The channels of all regions in one device tensor, so that a training step transfers no pixels."""

    def __init__(self, regions: Sequence[LabeledRegion], labels: Labels, device: torch.device):
        self.boxes = np.array([region.box for region in regions])
        self.offsets = np.cumsum([0, *(np.prod(region.shape) for region in regions)])
        # The 8 channels of a pixel are one int64, so that one gather fetches them all.
        self.pixels = torch.empty(int(self.offsets[-1]), dtype=torch.int64, device=device)

        def upload_region(index: int) -> None:
            channels = read_channels(regions[index], regions[index].box, labels)
            self.pixels[self.offsets[index] : self.offsets[index + 1]] = torch.from_numpy(
                channels.view(np.int64).ravel()
            )

        with ThreadPoolExecutor(get_thread_count()) as executor:
            list(executor.map(upload_region, range(len(regions))))

    def gather_blocks(self, crops: Crops, size: int) -> Tensor:
        """Return what `read_blocks` returns, on the atlas's device."""
        boxes = self.boxes[crops.region_indices]
        corners = crops.centers - size // 2 - boxes[:, :2]
        table = torch.from_numpy(
            np.column_stack([corners, boxes[:, 2:] - boxes[:, :2], self.offsets[crops.region_indices]])
        )
        x, y, width, height, offset = table.to(self.pixels.device, non_blocking=True)[:, :, None, None].unbind(1)
        steps = torch.arange(size, device=self.pixels.device)
        columns, rows = x + steps, y + steps[:, None]
        is_inside = ((columns >= 0) & (columns < width)) & ((rows >= 0) & (rows < height))
        row_starts = offset + rows.clamp(min=0).minimum(height - 1) * width
        pixels = self.pixels.take(row_starts + columns.clamp(min=0).minimum(width - 1)) * is_inside
        return pixels.view(torch.uint8).reshape(-1, size, size, CHANNEL_COUNT)

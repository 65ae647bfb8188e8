"""The VisAdj head: ASNS scores candidate edges, and LineGT classifies them jointly."""

from torch import Tensor, nn

from visadj_plugin.model.heads.base import GraphHead
from visadj_plugin.model.heads.stroke_features import STROKE_FEATURE_COUNT
from visadj_plugin.model.heads.visadj.asns import Asns
from visadj_plugin.model.heads.visadj.edge_features import EdgeFeatures
from visadj_plugin.model.heads.visadj.linegt import LineGT
from visadj_plugin.model.heads.visadj.node_transformer import NodeTransformer
from visadj_plugin.model.heads.visadj.streams import GLOBAL_STRIDE, Streams
from visadj_plugin.model.layers import (
    build_mlp,
    convert_to_polar,
    encode_probability,
    gather_rows,
    sample_bilinear,
    sample_maps,
)
from visadj_plugin.model.settings import HeadSettings


class VisAdjHead(GraphHead):
    """For features of `feature_width` channels at `stride`, on images whose sizes are multiples of `window_size`.

    `score_neighbors` and `classify_edges` are pure tensor functions, so that they can be exported to ONNX.
    """

    def __init__(self, settings: HeadSettings, feature_width: int, stride: int, window_size: int):
        super().__init__(settings, stride)
        dim = settings.edge_width
        self.streams = Streams(settings, feature_width, window_size // stride)
        self.node_maps = nn.Linear(4, settings.width)
        self.asns = Asns(settings) if settings.sampler.startswith("asns") else None
        self.edge_features = EdgeFeatures(settings, stride, window_size)
        self.linegt = LineGT(
            dim,
            settings.heads,
            settings.layers,
            use_angles=settings.geometry == "relative" and "spatial" in settings.features,
            use_attention=settings.reasoning == "linegt",
        )
        self.node_transformer = NodeTransformer(settings) if settings.reasoning == "node-transformer" else None
        self.classify = nn.Sequential(nn.LayerNorm(dim), build_mlp(dim, dim, 1))
        if "strokes" in settings.features:
            self.stroke_mlp = nn.Sequential(
                nn.Linear(STROKE_FEATURE_COUNT, 2 * dim), nn.ReLU(), build_mlp(2 * dim, 2 * dim, dim)
            )

    def score_neighbors(
        self, features: Tensor, maps: Tensor, points: Tensor, batch_index: Tensor, neighbor_indices: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """Return scores [N, P], then the first four arguments of `classify_edges`.

        `features` is [B, C, h, w] and `maps` is [B, 2, H, W]. The other arguments are fields of `Nodes`.
        """
        stream, coarse = self.streams(features)
        maps = maps.contiguous()
        local = sample_bilinear(stream, points, batch_index, self.stride)
        local = local + self.node_maps(encode_probability(sample_maps(maps, points[:, 0], points[:, 1], batch_index).T))
        context = sample_bilinear(coarse, points, batch_index, self.stride * GLOBAL_STRIDE)
        if self.asns is None:
            scores = -convert_to_polar(gather_rows(points, neighbor_indices) - points[:, None])[0][..., 0]
        else:
            scores = self.asns(local, context, points, neighbor_indices)
        return scores, stream, maps, local, context

    def classify_edges(
        self,
        stream: Tensor,
        maps: Tensor,
        local: Tensor,
        context: Tensor,
        points: Tensor,
        batch_index: Tensor,
        neighbor_indices: Tensor,
        pairs: Tensor,
        incident_ends: Tensor,
        incident_mask: Tensor,
        end_slots: Tensor,
        curve_offset: Tensor | None = None,
        stroke_features: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return logits [E] and curve offsets [E, 2], which are predicted unless `curve_offset` is given.

        `stream` is [B, h, w, C]; `local` and `context` are node descriptors [N, C]. `stroke_features` are those
        of `compute_stroke_features`. The other arguments are fields of `Nodes` and `Candidates`.
        """
        tokens, curve_offset = self.edge_features(
            stream, maps, local, context, points, batch_index, neighbor_indices, pairs, curve_offset
        )
        if stroke_features is not None:
            tokens = tokens + self.stroke_mlp(stroke_features).sum(dim=1)
        if self.node_transformer is not None:
            tokens = tokens + self.node_transformer(local, neighbor_indices, pairs)
        direction = convert_to_polar(gather_rows(points, pairs[:, 1]) - gather_rows(points, pairs[:, 0]))[1]
        tokens = self.linegt(tokens, direction, incident_ends, incident_mask, end_slots)
        return self.classify(tokens)[:, 0], curve_offset

"""The model of the fake SAM-Road checkout, whose sampler and head receive no masks."""

import plus_model
import torch


class Sampler(torch.nn.Module):
    def forward(self, embeddings, points):
        return plus_model.Sampler()(embeddings, points, None)[0]


class PairScorer(plus_model.PairScorer):
    def forward(self, points, features, pairs, valid):
        return super().forward(points, features, None, None, pairs, valid, None)


class SAMRoad(plus_model.SAMRoadplus):
    def __init__(self, config):
        super().__init__(config)
        self.bilinear_sampler, self.topo_net = Sampler(), PairScorer()

    def forward(self, pixels, points, pairs, valid):
        logits, embeddings = self.predict_dense(pixels)
        edges = self.topo_net(points, self.bilinear_sampler(embeddings, points), pairs, valid)
        return logits.movedim(1, 3), logits.sigmoid().movedim(1, 3), *edges

    def infer_masks_and_img_features(self, pixels):
        logits, embeddings = self.predict_dense(pixels)
        return logits.sigmoid().movedim(1, 3), embeddings

    def infer_toponet(self, embeddings, points, pairs, valid):
        return self.topo_net(points, self.bilinear_sampler(embeddings, points), pairs, valid)[1]

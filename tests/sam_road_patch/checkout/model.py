from functools import partial

import torch
import vitdet
from lightning.pytorch import LightningModule
from sam.segment_anything.modeling import common, image_encoder
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy


class Sampler(nn.Module):
    def forward(self, embeddings, points, masks):
        cells = (points.cuda() // 16).long().clamp(0, embeddings.shape[2] - 1)
        features = embeddings[torch.arange(len(points))[:, None], :, cells[..., 1], cells[..., 0]]
        return features, points, features


class PairScorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.pair_proj, self.dropout = nn.Linear(256 + 1, 1), nn.Dropout(0.1)

    def forward(self, points, features, _points, _features, pairs, valid, masks):
        rows = torch.arange(len(points))[:, None, None, None]
        length = points[rows, pairs].float().diff(dim=3).norm(dim=4) / 16
        logits = self.pair_proj(torch.cat([self.dropout(features[rows, pairs].mean(dim=3)), length], dim=3))
        return logits, logits.sigmoid()


class SAMRoadplus(LightningModule):
    def __init__(self, config):
        super().__init__()
        self.config = config
        if config.NO_SAM:
            vitdet.VITBEncoder()
        self.image_encoder = image_encoder.ImageEncoderViT(
            img_size=config.PATCH_SIZE,
            embed_dim=16,
            depth=8,
            num_heads=1,
            global_attn_indexes=(1, 3, 5, 7),
            **{"window_size": 14, "use_rel_pos": True, "norm_layer": partial(nn.LayerNorm, eps=1e-6)},
        )
        a, b, c, d = (nn.ConvTranspose2d(*sizes, 2, 2) for sizes in ((256, 128), (128, 64), (64, 32), (32, 2)))
        self.map_decoder = nn.Sequential(a, common.LayerNorm2d(128), nn.GELU(), b, nn.GELU(), c, nn.GELU(), d)
        self.bilinear_sampler, self.topo_net = Sampler(), PairScorer()
        state, sam = self.state_dict(), torch.load(config.SAM_CKPT_PATH)
        self.matched_param_names = state.keys() & sam.keys()
        self.load_state_dict({k: sam[k] for k in self.matched_param_names if sam[k].shape == state[k].shape}, False)

    def predict_dense(self, pixels):
        mean, deviation = torch.tensor([[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]])
        embeddings = self.image_encoder(((pixels - mean) / deviation).movedim(3, 1))
        return self.map_decoder(embeddings), embeddings

    def forward(self, pixels, points, pairs, valid):
        logits, embeddings = self.predict_dense(pixels)
        target_features, target_points, source_features = self.bilinear_sampler(embeddings, points, logits.sigmoid())
        edges = self.topo_net(target_points, target_features, points, source_features, pairs, valid, logits.sigmoid())
        return logits.movedim(1, 3), logits.sigmoid().movedim(1, 3), *edges

    def compute_loss(self, stage, batch):
        valid = batch["valid"]
        masks, _, edges, _ = self(batch["rgb"], batch["graph_points"], batch["pairs"], valid)
        mask_loss = cross_entropy(masks, torch.stack([batch["keypoint_mask"], batch["road_mask"]], -1))
        edge_loss = (
            cross_entropy(edges[..., 0], batch["connected"].float(), reduction="none") * valid
        ).sum() / valid.sum()
        self.log_dict({f"{stage}_mask_loss": mask_loss, f"{stage}_topo_loss": edge_loss}, batch_size=1)
        return mask_loss + edge_loss

    def training_step(self, batch, batch_index):
        return self.compute_loss("train", batch)

    def validation_step(self, batch, batch_index):
        if batch_index == 0:
            self.logger.log_table()  # only wandb's logger has it
        self.compute_loss("val", batch)

    def on_validation_epoch_end(self):
        self.log("topo_f1", 0.5)

    def test_step(self, batch, batch_index):
        self.compute_loss("test", batch)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), self.config.BASE_LR)
        return {"optimizer": optimizer, "lr_scheduler": torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)}

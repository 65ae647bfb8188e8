import model
import torch


class SAMRoadplus(model.SAMRoadplus):
    def infer_masks_and_img_features(self, pixels):
        logits, embeddings = self.predict_dense(pixels)
        return logits.sigmoid().movedim(1, 3), embeddings

    def infer_toponet(self, embeddings, points, pairs, valid, masks):
        cells = points // 16
        features = embeddings[torch.arange(len(points))[:, None], :, cells[..., 1], cells[..., 0]]
        return self.topo_net(points, features, points, features, pairs, valid, masks)[1]

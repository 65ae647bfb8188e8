import argparse
import pickle

import cv2
import dataset
import graph_extraction
import numpy as np
import torch
from dataset import read_rgb_img
from modelinfer import SAMRoadplus
from utils import create_output_dir_and_save_config, load_config


@torch.no_grad()
def infer_one_img(model, image, config):
    """Only the top left window."""
    crop_size = config.PATCH_SIZE
    masks, embeddings = model.infer_masks_and_img_features(torch.tensor(image[None, :crop_size, :crop_size]).float())
    above = (masks[0] > torch.tensor([config.ITSC_THRESHOLD, config.ROAD_THRESHOLD])).any(dim=2)
    point_scores = 255 * masks[0, ..., 1][above].numpy()
    points = graph_extraction.nms_points(np.argwhere(above.numpy())[:, ::-1], point_scores, config.ROAD_NMS_RADIUS)
    pairs, valid = graph_extraction.find_nearest_pairs(points, config)
    batch = {"points": points[None], "pairs": pairs[None], "valid": valid[None]}
    scores = model.infer_toponet(
        embeddings,
        *(torch.tensor(array) for array in batch.values()),
        masks.movedim(3, 1),
    )
    scored_pairs = zip(batch["pairs"][batch["valid"]], scores.numpy()[batch["valid"]][:, 0], strict=True)
    edges = [pair for pair, score in scored_pairs if score > config.TOPO_THRESHOLD]
    return points[:, ::-1], np.reshape(edges, (-1, 2)), masks


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for flag in ("--config", "--checkpoint", "--output_dir", "--device"):
        parser.add_argument(flag)
    args = parser.parse_args()
    config = load_config(args.config)
    net = SAMRoadplus(config).eval()
    net.load_state_dict(torch.load(args.checkpoint)["state_dict"])
    names, image_pattern = getattr(dataset, config.DATASET + "_data_partition")()[2], "../{}__rgb.png"
    directory = create_output_dir_and_save_config(args.output_dir, config)
    for name in names:
        image = read_rgb_img(image_pattern.format(name))
        nodes, edges, _ = infer_one_img(net, image, config)
        keys = [(400 - r if config.DATASET == "spacenet" else r, c) for r, c in nodes.tolist()]
        adjacency = {key: [] for key in keys}
        for a, b in edges:
            adjacency[keys[a]].append(keys[b])
        (directory / "graph" / f"{name}.p").write_bytes(pickle.dumps(adjacency))
        cv2.imwrite(str(directory / "mask" / f"{name}_road.png"), np.zeros(image.shape[:2], np.uint8))

"""A recipe that trains in seconds, with no download."""

TINY = {
    "model": {
        "window": 128,
        "encoder": {"name": "mobilenet"},
        "decoder": {"widths": [16, 16, 16]},
        "head": {"width": 16, "edge_width": 16, "path_width": 8, "heads": 2, "layers": 1, "topology_tokens": 2},
    },
    "encoder_weights": None,
    "steps": 4,
    "batch_size": 2,
    "validate_every": 2,
    "export": False,
}

"""The neural network. It takes tensors and does not depend on rasters or coordinate systems."""

import os

# huggingface_hub and onnxruntime read these variables once, at import.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

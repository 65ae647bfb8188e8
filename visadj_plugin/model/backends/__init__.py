"""Backends that execute a model: PyTorch and ONNX Runtime."""

"""Validation of an untrusted ONNX model. It reads the protobuf fields, as the base install has no `onnx` package."""

from collections import defaultdict
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

# Field numbers in onnx.proto.
_MODEL_GRAPH, _MODEL_FUNCTIONS = 7, 25
_GRAPH_NODES, _GRAPH_INITIALIZERS, _GRAPH_SPARSE_INITIALIZERS = 1, 5, 15
_NODE_ATTRIBUTES, _NODE_DOMAIN = 5, 7
_ATTRIBUTE_TENSORS, _ATTRIBUTE_GRAPHS_AND_SPARSE_TENSORS = (5, 10), (6, 11, 22, 23)
_TENSOR_EXTERNAL_DATA = 13


def check_onnx_model(onnx_model: bytes) -> None:
    """Raise ValueError unless `onnx_model` is a self-contained graph of standard operators, without loops.

    External data would read local files, a subgraph could loop forever, and a vendor operator could load a binary.
    """
    try:
        model = _parse_fields(onnx_model)
        graph = _parse_fields(b"".join(model[_MODEL_GRAPH]))  # protobuf merges a repeated message field
        nodes = [_parse_fields(node) for node in graph[_GRAPH_NODES]]
        attributes = [_parse_fields(attribute) for node in nodes for attribute in node[_NODE_ATTRIBUTES]]
        constants = [tensor for attribute in attributes for field in _ATTRIBUTE_TENSORS for tensor in attribute[field]]
        tensors = [*graph[_GRAPH_INITIALIZERS], *constants]
        has_external_data = any(_parse_fields(tensor)[_TENSOR_EXTERNAL_DATA] for tensor in tensors)
    except (DecodeError, TypeError) as error:
        raise ValueError("it is not an ONNX model") from error
    if has_external_data:
        raise ValueError("it refers to external data")
    if any(domain not in (b"", b"ai.onnx") for node in nodes for domain in node[_NODE_DOMAIN]):
        raise ValueError("it has a nonstandard operator")
    has_subgraph = any(attribute[field] for attribute in attributes for field in _ATTRIBUTE_GRAPHS_AND_SPARSE_TENSORS)
    if has_subgraph or model[_MODEL_FUNCTIONS] or graph[_GRAPH_SPARSE_INITIALIZERS]:
        raise ValueError("it has a subgraph, a function or a sparse tensor")


def _parse_fields(message: bytes) -> defaultdict[int, list[Any]]:
    fields = defaultdict(list)
    for field in UnknownFieldSet(Empty.FromString(message)):
        fields[field.field_number].append(field.data)
    return fields

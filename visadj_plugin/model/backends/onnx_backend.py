"""The ONNX Runtime backend, which runs on the CPU and does not import torch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from textwrap import shorten

import numpy as np
import onnxruntime

from visadj_plugin.errors import InputError
from visadj_plugin.model.backends.base import Backend, WindowEdges, split_edges
from visadj_plugin.model.heads.pipelines import run_head
from visadj_plugin.model.settings import HeadSettings

_MAX_ARENA_BYTES = 8 << 30  # for the activations of all sessions; it bounds what a corrupt model can allocate


@cache
def _register_shared_arena() -> None:
    allocator_type, memory_type = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, onnxruntime.OrtMemType.DEFAULT
    memory_info = onnxruntime.OrtMemoryInfo("Cpu", allocator_type, 0, memory_type)
    with suppress(RuntimeError):  # the host program has registered its own allocator
        onnxruntime.create_and_register_allocator(memory_info, onnxruntime.OrtArenaCfg({"max_mem": _MAX_ARENA_BYTES}))


def create_session(onnx_model: bytes, thread_count: int) -> onnxruntime.InferenceSession:
    """Return a CPU session that uses `thread_count` threads and the shared memory arena."""
    onnxruntime.disable_telemetry_events()
    _register_shared_arena()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = thread_count, 1
    options.log_severity_level = 4
    options.enable_mem_pattern = False  # it would plan allocations again for every node count
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.add_session_config_entry("session.load_model_format", "ONNX")
    return onnxruntime.InferenceSession(onnx_model, options, ["CPUExecutionProvider"], enable_fallback=False)


class OnnxBackend(Backend):
    """Runs serialized `onnx_models`, which are keyed by stage name and take one window per call.

    `source_name` is for error messages.
    """

    def __init__(
        self, onnx_models: dict[str, bytes], head_settings: HeadSettings, thread_count: int, source_name: str = "model"
    ):
        self.head_settings, self.source_name = head_settings, source_name
        with self._translate_errors():
            self.sessions = {name: create_session(model, thread_count) for name, model in onnx_models.items()}

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # ONNX Runtime's exceptions have no other common base class
            cause = shorten(f"{type(error).__name__}: {error}", 200)
            raise InputError(
                f"{self.source_name}: cannot be run ({cause}). Restore the file, or delete it to use PyTorch."
            ) from error

    def _run_stage(self, name: str, *inputs: np.ndarray) -> list[np.ndarray]:
        return self.sessions[name].run(None, {f"input{index}": array for index, array in enumerate(inputs)})

    def predict_maps(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See `Backend.predict_maps`."""
        with self._translate_errors():
            outputs = zip(*(self._run_stage("predict_maps", image[None]) for image in images), strict=True)
            maps, features = (arrays[0] if len(arrays) == 1 else np.concatenate(arrays) for arrays in outputs)
            has_expected_shape = maps.shape[1] >= 2 and (len(maps), *maps.shape[2:]) == images.shape[:3]
            if not has_expected_shape or maps.dtype != np.float32 or not np.isfinite(maps.sum()):
                raise ValueError(f"the maps of shape {maps.shape} are not probabilities for images {images.shape}")
        return maps, features

    def predict_edges(self, features: np.ndarray, maps: np.ndarray, points: Sequence[np.ndarray]) -> list[WindowEdges]:
        """See `Backend.predict_edges`."""
        window_edges = []
        with self._translate_errors():
            for index, window_points in enumerate(points):
                inputs = features[index, None], maps[index, None], [window_points]
                edges = run_head(self._run_stage, self.head_settings, *inputs)
                if edges.logits.shape != (len(edges.pairs),) or np.isnan(edges.logits).any():
                    raise ValueError(f"the logits of shape {edges.logits.shape} do not score {len(edges.pairs)} edges")
                window_edges += split_edges(edges, 1)
        return window_edges

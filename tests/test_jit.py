import subprocess
import sys

import numpy as np
import pytest

from tests.common import DEGENERATE
from visadj_plugin import jit
from visadj_plugin.graph.chains import find_chains
from visadj_plugin.graph.simplify import densify_graph, label_components, simplify_graph


@pytest.mark.parametrize("name", DEGENERATE)
def test_adaptive_kernel_gives_same_result_interpreted_and_compiled(name, monkeypatch):
    def run_kernels():
        graph = densify_graph(DEGENERATE[name].merge_coincident_nodes(), 20)
        return find_chains(graph).nodes, label_components(graph), simplify_graph(graph, 30).segments

    monkeypatch.setattr(jit, "_INTERPRETER_BUDGET_SECONDS", -1)
    compiled_results = run_kernels()
    monkeypatch.setattr(jit, "_INTERPRETER_BUDGET_SECONDS", np.inf)
    monkeypatch.delitem(sys.modules, "numba")
    assert all(map(np.array_equal, run_kernels(), compiled_results))
    assert "numba" not in sys.modules


def test_compile_kernel_runs_without_writable_cache_directory(tmp_path):
    (tmp_path / "__pycache__").touch()  # A file blocks the directory even for root.
    (tmp_path / "script.py").write_text(
        "from visadj_plugin.jit import compile_kernel\n"
        "@compile_kernel\n"
        "def double_value(x): return 2 * x\n"
        "@compile_kernel\n"
        "def quadruple_value(x): return double_value(double_value(x))\n"
        "print(quadruple_value(3))\n"
    )
    environment = {"HOME": str(tmp_path / "__pycache__")}
    assert subprocess.check_output([sys.executable, tmp_path / "script.py"], env=environment, text=True) == "12\n"

import os
import pickle
import tracemalloc
from collections import OrderedDict, defaultdict

import numpy as np
import pytest

from tests.common import DEGENERATE
from visadj_plugin import InputError
from visadj_plugin.graph.pickles import flip_spacenet, read_pickle, write_pickle

# No order of undirected edges gives these adjacency lists, and 0.1 + 0.5 - 0.5 is not 0.1.
TRIANGLE = {(9, 1): [(0.1, 2), (5, 7)], (0.1, 2): [(5, 7), (9, 1)], (5, 7): [(9, 1), (0.1, 2)], (3, 3): []}


@pytest.fixture
def read_pickled(tmp_path):
    def write_and_read(content, protocol=2):
        (tmp_path / "in.p").write_bytes(pickle.dumps(content, protocol))
        return read_pickle(tmp_path / "in.p")

    return write_and_read


def test_pickle_round_trip_preserves_order_and_values(read_pickled, tmp_path):
    graph = read_pickled(TRIANGLE)
    assert (graph.nodes[0].tolist(), len(graph.edges)) == ([1.5, 9.5], 3)
    write_pickle(graph, tmp_path / "out.p")
    assert repr(pickle.loads((tmp_path / "out.p").read_bytes())) == repr(TRIANGLE)


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("scalar_type", [int, np.int64, np.int32, np.uint16, np.float32, np.float64])
def test_read_pickle_accepts_numpy_scalars_and_dict_subclasses(read_pickled, protocol, scalar_type):
    a, b = (scalar_type(200), scalar_type(1)), (scalar_type(3), scalar_type(4))
    for content in (OrderedDict({a: [list(b)]}), defaultdict(list, {a: [b]}), {a: {b}}):
        assert read_pickled(content, protocol).segments.tolist() == [[[1.5, 200.5], [4.5, 3.5]]]


@pytest.mark.parametrize("name", DEGENERATE)
def test_pickle_round_trip_preserves_length_of_degenerate_graphs(name, tmp_path):
    write_pickle(DEGENERATE[name], tmp_path / "out.p")
    restored = read_pickle(tmp_path / "out.p")
    assert restored.lengths.sum() == pytest.approx(DEGENERATE[name].merge_coincident_nodes().lengths.sum())


def test_flip_spacenet_agrees_for_listed_and_plain_graphs(read_pickled):
    listed = read_pickled({(10, 20): [(400, 0)]})
    assert flip_spacenet(listed).keys.tolist() == [[390, 20], [0, 0]]
    assert flip_spacenet(listed.transform_nodes(np.copy)).nodes.tolist() == flip_spacenet(listed).nodes.tolist()


@pytest.mark.parametrize(
    "content",
    [
        [1],
        {1: [2]},
        {(1, 2, 3): [(4,)]},
        {"12": ["34"]},
        {(1, 2): None},
        {(1, float("nan")): []},
        {(1, 10**400): []},
    ],
)
def test_read_pickle_rejects_content_that_is_not_a_graph(read_pickled, content):
    with pytest.raises(InputError, match=r"in\.p"):
        read_pickled(content)


def test_read_pickle_rejects_shared_lists_above_link_limit(read_pickled):
    nodes = [(i, 0) for i in range(5000)]
    with pytest.raises(InputError, match="links"):
        read_pickled(dict.fromkeys(nodes, nodes))


PICKLE_BOMBS = {
    "nested key": b"\x80\x02})" + b"\x85" * 300_000 + b"]s.",
    "nested set item": b"\x80\x04\x8f()" + b"\x85" * 300_000 + b"\x90.",
    "nested set argument": b"\x80\x02cbuiltins\nset\n)" + b"\x85" * 300_000 + b"R.",
    "nested dtype code": b"\x80\x02cnumpy\ndtype\n)" + b"\x85" * 300_000 + b"\x88\x88\x87R.",
    "nested dicts": b"\x80\x02" + b"}N" * 100_000 + b"N" + b"s" * 100_000 + b".",
    "shared subtuples": b"\x80\x02})" + b"q\x00h\x00\x86" * 100 + b"]s.",
    "binary memo index": b"\x80\x02}r\xff\xff\xff\x7f.",
    "text memo index": b"(dp4000000000\n.",
    "bytearray length": b"\x80\x05\x96" + (10**11).to_bytes(8, "little") + b".",
    "bytes length": b"\x80\x04\x8e" + (10**11).to_bytes(8, "little") + b".",
}


@pytest.mark.parametrize("name", PICKLE_BOMBS)
def test_read_pickle_rejects_bomb_in_linear_memory(name, tmp_path):
    (tmp_path / "in.p").write_bytes(PICKLE_BOMBS[name])
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"in\.p"):
            read_pickle(tmp_path / "in.p")
        assert tracemalloc.get_traced_memory()[1] < 200 * len(PICKLE_BOMBS[name]) + 5_000_000
    finally:
        tracemalloc.stop()


def test_read_pickle_does_not_run_code(read_pickled, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    with pytest.raises(InputError, match=r"would run code .*mkdir"):
        read_pickled({(1, 2): [Payload()]})
    assert not (tmp_path / "created").exists()


def test_read_pickle_accepts_python_2_ordered_dict(tmp_path):
    content = b"ccollections\nOrderedDict\np1\n((lp2\n(lp3\n(I1\nL2L\ntp4\na(lp5\n(F3.5\nI4\ntp6\naaatRp7\n."
    (tmp_path / "in.p").write_bytes(content)
    assert read_pickle(tmp_path / "in.p").keys.tolist() == [[1, 2], [3.5, 4]]


def generate_adjacency_dict(rng, node_count):
    scalar_type = rng.choice([int, float, np.int16, np.int64, np.float32, np.float64])
    nodes = list({tuple(map(scalar_type, point)): None for point in rng.uniform(-3000, 3000, (node_count, 2))})
    return {node: [nodes[i] for i in rng.integers(len(nodes), size=rng.integers(4))] for node in nodes}


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("node_count", [0, 3, 40, 4000])
def test_read_pickle_returns_random_graph_exactly(read_pickled, protocol, node_count):
    content = generate_adjacency_dict(np.random.default_rng([protocol, node_count]), node_count)
    graph = read_pickled(content, protocol)
    assert graph.keys.tolist() == [list(node) for node in content]
    assert graph.keys[graph.links].tolist() == [[list(u), list(v)] for u in content for v in content[u]]


@pytest.mark.parametrize("protocol", range(6))
def test_read_pickle_returns_graph_or_input_error_for_mutated_bytes(protocol, tmp_path):
    rng, rejected_count = np.random.default_rng(protocol), 0
    for _ in range(150):
        data = bytearray(pickle.dumps(generate_adjacency_dict(rng, 3), protocol))
        data[rng.integers(len(data))] = rng.choice(data)
        (tmp_path / "in.p").write_bytes(data)
        try:
            assert np.isfinite(read_pickle(tmp_path / "in.p").nodes).all()
        except InputError:
            rejected_count += 1
    assert 0 < rejected_count < 150

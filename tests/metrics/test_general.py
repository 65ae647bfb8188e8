import numpy as np
import pytest
from affine import Affine
from pyproj import CRS, Proj

from tests.common import DEGENERATE
from tests.metrics.towns import generate_degenerate_graph, generate_town, shuffle_graph
from visadj_plugin import Graph, InputError, RoadNetwork, length_f1, score
from visadj_plugin.geo.frame import Frame, reproject_points
from visadj_plugin.graph.core import build_graph_from_lines, concatenate_graphs
from visadj_plugin.graph.simplify import densify_graph
from visadj_plugin.metrics import PROTOCOLS
from visadj_plugin.metrics.general import scorer
from visadj_plugin.metrics.result import METRICS

GRAPHS = {name: graph for name, graph in DEGENERATE.items() if name != "empty"}
GRAPHS |= {f"degenerate {seed}": generate_degenerate_graph(seed) for seed in range(40)}
GRAPHS |= {f"town {seed}": generate_town(seed) for seed in range(3)}


def compute_metrics(truth, proposal):
    result = score(truth, proposal, quiet=True)
    return [getattr(result, name) for name in METRICS]


def generate_pair(seed):
    ring = build_graph_from_lines([[(420, 31), (533, 20), (541, 140), (470, 171), (411, 120), (420, 31)]])
    proposal = concatenate_graphs([generate_town(seed, drop_fraction=0.4), ring])
    noise = np.random.default_rng(seed).normal(0, 2, proposal.nodes.shape)
    return concatenate_graphs([generate_town(seed), ring]), proposal.transform_nodes(lambda points: points + noise)


def georeference_graph(graph, lon, lat, crs=4326):
    projection = Proj(proj="aeqd", lon_0=lon, lat_0=lat, ellps="WGS84")
    lonlat = np.column_stack(projection(*(graph.nodes - 200).T, inverse=True))
    return RoadNetwork(Graph(reproject_points(lonlat, CRS(4326), CRS(crs)), graph.edges), Frame(0, 0, crs=CRS(crs)))


@pytest.mark.parametrize("name", GRAPHS)
def test_score_is_one_for_identical_and_zero_for_empty_network(name):
    graph = GRAPHS[name]
    assert compute_metrics(graph, graph) == [1, 1, 1, 1]
    assert compute_metrics(graph, shuffle_graph(graph, 0)) == [1, 1, 1, 1]
    assert compute_metrics(graph, Graph()) == compute_metrics(Graph(), graph) == [0, 0, 0, 0]


def test_score_of_two_empty_networks_is_undefined():
    assert compute_metrics(Graph(), Graph()) == [None] * 4


@pytest.mark.parametrize("seed", range(5))
def test_score_is_invariant_to_order_and_vertex_density(seed):
    truth, proposal = generate_pair(seed)
    expected = compute_metrics(truth, proposal)
    assert 0.1 < expected[0] < 0.95
    assert compute_metrics(shuffle_graph(truth, seed), shuffle_graph(proposal, seed)) == expected
    assert compute_metrics(densify_graph(truth, 1.7), densify_graph(proposal, 13)) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("lon", "lat", "truth_crs", "proposal_crs"),
    [
        (0, 0, 4326, 3857),
        (11, 69, 3857, 32632),
        (180, -17, 4326, 32760),
        (0, 90, 4326, 3413),
        (-74, 41, 2263, 4326),
    ],
)
def test_score_is_invariant_to_location_and_crs(lon, lat, truth_crs, proposal_crs):
    truth, proposal = generate_pair(1)
    georeferenced_metrics = compute_metrics(
        georeference_graph(truth, lon, lat, truth_crs), georeference_graph(proposal, lon, lat, proposal_crs)
    )
    assert georeferenced_metrics == pytest.approx(compute_metrics(truth, proposal), abs=1e-3)


def test_score_of_copies_on_several_continents_equals_single_copy():
    def replicate_globally(graph):
        copies = [georeference_graph(graph, *location).graph for location in ((-100, 40), (10, 50), (120, -30))]
        return RoadNetwork(concatenate_graphs(copies), Frame(0, 0, crs=CRS(4326)))

    truth, proposal = generate_pair(2)
    assert compute_metrics(replicate_globally(truth), replicate_globally(proposal)) == pytest.approx(
        compute_metrics(truth, proposal), abs=5e-3
    )


def test_score_measures_match_radius_in_metres():
    road, parallel_road = (build_graph_from_lines([[(10, y), (390, y)]]) for y in (10, 26))
    half_metre_frame = Frame(400, 400, Affine.identity(), None, 0.5)
    assert compute_metrics(road, parallel_road) == [0, 0, 0, 0]
    assert compute_metrics(RoadNetwork(road, half_metre_frame), parallel_road) == [1, 1, 1, 1]


def test_score_with_gap_penalizes_paths_across_it():
    road = build_graph_from_lines([[(0, 0), (200, 0)]])
    result = score(road, build_graph_from_lines([[(0, 0), (99, 0)], [(101, 0), (200, 0)]]))
    # Each of the truth's four points keeps the path to one of the other three.
    assert result.details["truth_onto_proposal"] == pytest.approx(1 / 3)
    assert result.apls == pytest.approx(0.5)
    assert (result.topo_precision, result.topo_recall) == pytest.approx((1, 0.5), abs=0.02)


def test_score_with_isolated_false_road_lowers_precision_by_length_fraction():
    road = [(0, 0), (300, 0)]
    result = score(build_graph_from_lines([road]), build_graph_from_lines([road, [(0, 90), (100, 90)]]))
    assert (result.topo_precision, result.topo_recall) == pytest.approx((0.75, 1))


def test_score_connects_touching_endpoint_but_not_crossing_lines():
    assert score(DEGENERATE["crossroads"], DEGENERATE["overpass"]).apls < 0.7
    side_street = [(100, 0), (100, 90)]
    assert (
        score(
            build_graph_from_lines([[(0, 0), (100, 0), (200, 0)], side_street]),
            build_graph_from_lines([[(0, 0), (200, 0)], side_street]),
        ).apls
        == 1
    )


def test_sampled_score_is_deterministic_and_within_standard_error(monkeypatch):
    truth, proposal = generate_town(0, side=15, drop_fraction=0.1), generate_town(0, side=15, drop_fraction=0.3)
    exact = score(truth, proposal)
    assert not exact.standard_error
    monkeypatch.setattr(scorer, "MAX_EXACT_POINT_COUNT", 100)
    sampled = score(truth, proposal)
    assert sampled == score(shuffle_graph(truth, 1), shuffle_graph(proposal, 2))
    for name in ("apls", "topo_recall", "topo_f1"):
        assert 0 < abs(getattr(sampled, name) - getattr(exact, name)) < 3 * sampled.standard_error[name] < 0.05


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_score_of_degenerate_graphs_is_in_range_for_every_protocol(protocol):
    for truth in [*DEGENERATE.values(), generate_degenerate_graph(0), Graph([(5, 5), (5, 5)], [(0, 1), (1, 1)])]:
        for proposal in (truth, Graph(), DEGENERATE["lollipop"]):
            result = score(truth, proposal, protocol)
            assert all(getattr(result, name) is None or 0 <= getattr(result, name) <= 1 for name in METRICS)


@pytest.mark.parametrize("score_function", [score, length_f1])
def test_score_with_path_argument_raises_error_naming_read_network(score_function):
    for pair in (("roads.geojson", generate_town(0)), (generate_town(0), "roads.geojson")):
        with pytest.raises(InputError, match=r"got str.*read_network"):
            score_function(*pair)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_score_above_length_limit_raises_input_error(protocol):
    with pytest.raises(InputError, match=r"limit|at most"):
        score(generate_town(0), build_graph_from_lines([[(0, 0), (1e12, 0)]]), protocol)


def test_length_f1_counts_length_within_radius():
    road = build_graph_from_lines([[(0, 0), (1000, 0)]])
    assert length_f1(road, build_graph_from_lines([[(0, 3), (496, 3)]])) == pytest.approx(2 / 3, abs=1e-3)
    assert length_f1(road, build_graph_from_lines([[(0, 6), (1000, 6)]])) == length_f1(road, Graph()) == 0
    assert (
        length_f1(
            georeference_graph(road, 10, 60, 3857),
            georeference_graph(road.transform_nodes(lambda p: p + np.array([0, 4])), 10, 60),
        )
        == 1
    )

import numpy as np
from click.testing import CliRunner

from eval import road_candidates
from eval.road_candidates import count_candidates, main
from visadj_plugin.graph.core import build_graph_from_lines
from visadj_plugin.graph.pickles import write_pickle
from visadj_plugin.training.labels import Adjacency


def test_count_candidates_ignores_edge_direction():
    truth = Adjacency(np.array([(0, 1), (1, 0), (1, 2), (2, 3)]), np.zeros((4, 2)))
    assert count_candidates(truth, np.array([(1, 0), (0, 1), (2, 1), (0, 3), (0, 2)])) == (4, 2, 3)


def test_city_comparison_on_grid_shows_mst_losing_routes(tmp_path):
    streets = np.stack(np.meshgrid(np.arange(0, 481, 60), np.arange(0, 241, 60)), axis=-1)
    write_pickle(build_graph_from_lines([*streets, *streets.transpose(1, 0, 2)]), tmp_path / "grid.p")
    table = CliRunner().invoke(main, ["city", str(tmp_path / "grid.p"), "--steps", "2"], catch_exceptions=False).stdout
    cells = [line.strip("| ").split(" | ") for line in table.splitlines()[4:]]
    rows = {(name, count): list(map(float, figures)) for name, count, *figures in cells}
    candidates, recall, apls, _ = rows["mst", "6"]
    assert candidates <= 1 and 80 < recall < 97 and apls < 0.9
    assert rows["nearest", "6"][1:3] == [100, 1]


def test_imagery_comparison_changes_candidate_count_with_sampler(town, tmp_path, monkeypatch):
    monkeypatch.setattr(road_candidates, "SAMPLERS", [("mst", 6), ("asns", 6)])
    (tmp_path / "recipe.yaml").write_text("max_validation_pixels: 10000")
    arguments = ["imagery", tmp_path / "recipe.yaml", town / "town.tif", town / "town.geojson"]
    table = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False).stdout
    mst_count, asns_count = (float(line.split(" | ")[2]) for line in table.splitlines()[4:])
    assert mst_count <= 1 < 2 < asns_count

import json

import numpy as np
import pytest

from tests.metrics.towns import generate_town
from visadj_plugin import Graph, InputError, compare, score, score_tiles
from visadj_plugin.metrics.result import Score
from visadj_plugin.metrics.summary import Tile, summarize_tiles

GOOD, POOR, EMPTY = Score(0.812349, 1.0, 0.5), Score(0.4, 0.5, 1.0), Score(None, 0.0, 0.0)


def summarize_scores(protocol, **scores):
    return summarize_tiles([Tile(name, result) for name, result in scores.items()], protocol)


def test_cityscale_mean_stops_at_first_undefined_apls_in_lexicographic_order():
    result = summarize_scores("cityscale", region_8=POOR, region_19=GOOD, region_28=EMPTY)
    assert result.means["apls"] == 0.81234
    assert list(result.dropped["apls"]) == ["region_28", "region_8"]
    assert result.with_zeros["apls"] == pytest.approx((0.81234 + 0.4) / 3)
    assert result.means["topo_f1"] == pytest.approx(4 / 9)


def test_spacenet_mean_drops_empty_tiles_and_uses_f1_of_means():
    result = summarize_scores("spacenet", a=EMPTY, b=GOOD, c=POOR)
    assert list(result.means.values()) == pytest.approx([1.212349 / 2, 0.75, 0.75, 0.75])
    assert list(result.with_zeros.values()) == pytest.approx([1.212349 / 3, 0.5, 0.5, 0.5])


def test_general_mean_counts_missing_proposal_as_zero():
    result = summarize_scores("general", a=GOOD, b=None, c=POOR)
    assert (result.missing, result.dropped) == (["b"], {"apls": {}, "topo": {}})
    assert result.means == result.with_zeros
    assert result.means["topo_recall"] == 0.5


def test_general_mean_excludes_missing_proposal_of_empty_truth():
    result = score_tiles([("a", generate_town(0), generate_town(0)), ("b", Graph(), None)])
    assert (result.means["apls"], result.missing) == (1, [])


@pytest.mark.parametrize("protocol", ["spacenet", "cityscale"])
def test_published_topo_mean_stops_at_missing_proposal(protocol):
    result = summarize_scores(protocol, a=GOOD, b=None, c=POOR)
    assert (result.missing, list(result.dropped["apls"])) == (["b"], ["b"])
    assert (result.means["topo_recall"], result.with_zeros["topo_recall"]) == (0.5, 0.5)


@pytest.mark.parametrize(("submission", "mean"), [(False, 0.5), (True, 1)])
def test_challenge_drops_empty_truths_and_empty_submissions(submission, mean):
    roads = generate_town(0)
    tiles = [("a", roads, roads), ("b", Graph(), roads), ("c", roads, Graph())]
    result = score_tiles(tiles, "challenge", submissions=(False, submission))
    assert (result.means["apls"], result.with_zeros["apls"]) == pytest.approx((mean, 1 / 3))
    assert result.means["topo_f1"] is None


def test_cityscale_radius_increases_after_large_tile():
    truth, proposal, distant_graph = (
        generate_town(0),
        generate_town(0, drop_fraction=0.4),
        generate_town(0).transform_nodes(lambda points: points + 1000),
    )
    first, _, last = score_tiles(
        [("a", truth, proposal), ("b", distant_graph, distant_graph), ("c", truth, proposal)], "cityscale"
    ).tiles
    assert first.score == score(truth, proposal, "cityscale")
    assert last.score.topo_recall != first.score.topo_recall


def test_score_without_topo_returns_same_apls():
    truth, proposal = generate_town(0), generate_town(0, drop_fraction=0.4)
    for protocol in ("general", "spacenet"):
        apls_only = score(truth, proposal, protocol, topo=False)
        assert (apls_only.apls, apls_only.topo_f1) == (score(truth, proposal, protocol).apls, None)


def make_result(values, protocol="general"):
    return summarize_scores(protocol, **{f"t{i}": Score(v, v, v) for i, v in enumerate(values.tolist())}).to_dict()


def test_compare_finds_consistent_gain_significant_and_noise_not(visadj, tmp_path):
    rng = np.random.default_rng(0)
    base, noise = rng.uniform(0.3, 0.8, 27), rng.normal(0, 0.01, 27)
    for name, values in {"a": base, "gain": base + 0.02 + noise, "noise": base + noise}.items():
        content = make_result(values)
        rng.shuffle(content["tiles"])
        (tmp_path / name).write_text(json.dumps(content))
    gain = json.loads(visadj("compare", tmp_path / "a", tmp_path / "gain", "--json").stdout)["metrics"]["apls"]
    assert gain["real"]
    assert gain["difference"] == pytest.approx(0.02 + noise.mean())
    assert gain["high"] - gain["low"] == pytest.approx(2 * 2.056 * noise.std(ddof=1) / 27**0.5, rel=0.1)
    assert visadj("compare", tmp_path / "a", tmp_path / "noise").stdout.count("not significant") == 4


def test_compare_with_few_tiles_is_not_significant():
    assert not compare(make_result(np.full(3, 0.1)), make_result(np.full(3, 0.9))).metrics["apls"].real


@pytest.mark.parametrize(
    ("other_result", "cause"),
    [
        (make_result(np.ones(4)), "only one"),
        (make_result(np.ones(3), "spacenet"), "one protocol"),
        ({}, "per-tile"),
    ],
)
def test_compare_with_unpaired_results_raises_input_error(other_result, cause):
    with pytest.raises(InputError, match=cause):
        compare(make_result(np.ones(3)), other_result)


@pytest.mark.parametrize(
    "content",
    [
        "[" * 500_000,
        '{"protocol": ' + '{"a":' * 200_000 + "1" + "}" * 200_000 + ', "tiles": []}',
        '{"protocol": "general", "tiles": [{"name": "a", "apls": 1' + "0" * 5000 + "}]}",
        '{"protocol": "general", "tiles": [{"name": "a", "apls": [0.5, 0.5]}]}',
        '{"protocol": "general", "tiles": [{"name": 7, "apls": NaN}]}',
        '{"protocol": "general", "tiles": [{"name": "a"}, {"name": "a"}]}',
        "\xff",
        "",
    ],
    ids=range(8),
)
def test_compare_with_invalid_json_exits_2(visadj, tmp_path, content):
    path = tmp_path / "result.json"
    path.write_text(content, "latin-1")
    result = visadj("compare", path, path)
    assert result.exit_code == 2
    assert "result.json" in result.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_compare_reads_json_with_byte_order_mark(tmp_path, encoding):
    (tmp_path / "a.json").write_text(json.dumps(make_result(np.full(3, 0.25))), encoding)
    assert compare(tmp_path / "a.json", make_result(np.ones(3))).metrics["apls"].difference == 0.75

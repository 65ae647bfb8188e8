"""The bundled drawing model, through the command and the Python function."""

import json

import cv2
import networkx as nx
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from eval.drawings.sets import render_graphviz
from visadj_plugin import Graph, InputError, read_adjacency, score_adjacency
from visadj_plugin.training.drawings.paper_style import draw_paper_style

PETERSEN = nx.petersen_graph()
MATRIX = nx.to_numpy_array(PETERSEN) > 0
LAYOUT = nx.shell_layout(PETERSEN, [range(5, 10), range(5)], rotate=0.2)
DRAWING = draw_paper_style(MATRIX, np.array([LAYOUT[node] for node in PETERSEN]))


def matches_truth(actual, truth=DRAWING.truth, radius=2):
    scores = score_adjacency([truth], [actual], radius=radius, seconds=0)
    return scores.strict_edge_f1 == 1 and len(actual.nodes) == len(truth.nodes)


@pytest.fixture
def image_path(tmp_path):
    Image.fromarray(DRAWING.image).save(path := tmp_path / "graph é.png")
    return path


def test_adjacency_writes_equal_graph_in_all_formats(visadj, image_path, tmp_path):
    for name in ("out.graphml", "out.json", "out.NPZ"):
        result = visadj("adjacency", image_path, "-o", tmp_path / name)
        assert (result.exit_code, result.stdout) == (0, f"{tmp_path / name}: 10 nodes, 15 edges\n")
    graph, text = nx.read_graphml(tmp_path / "out.graphml"), json.loads((tmp_path / "out.json").read_text())
    assert type(graph) is nx.Graph and nx.is_isomorphic(graph, PETERSEN)
    assert matches_truth(Graph(text["nodes"], text["edges"]), radius=1)
    assert [[node["x"], node["y"]] for node in graph.nodes.values()] == text["nodes"]
    assert [edge["confidence"] for edge in graph.edges.values()] == text["confidence"]
    assert nx.to_numpy_array(graph).tolist() == text["matrix"]
    assert {key: array.tolist() for key, array in np.load(tmp_path / "out.NPZ").items()} == text


def make_transparent(image, colour):
    return Image.fromarray(np.dstack([np.full_like(image, colour), 255 - image.min(axis=2)]))


def save_with_exif_rotation(image, path):
    exif = Image.Exif()
    exif[0x0112] = 6
    image.rotate(90).save(path, "JPEG", quality=92, exif=exif)


ENCODINGS = {
    "jpeg": lambda image, path: image.save(path, "JPEG", quality=60),
    "cmyk": lambda image, path: image.convert("CMYK").save(path, "JPEG"),
    "exif rotation": save_with_exif_rotation,
    "grey": lambda image, path: image.convert("L").save(path),
    "16 bits": lambda image, path: Image.fromarray(np.array(image.convert("L")) * np.uint16(257)).save(path),
    "palette": lambda image, path: image.quantize(3).save(path),
    "inverted": lambda image, path: Image.fromarray(255 - np.array(image)).save(path),
    "dark background": lambda image, path: Image.fromarray(np.where(DRAWING.image[..., 1:2], 30, image)).save(path),
    "black on transparent": lambda image, path: make_transparent(np.array(image), 0).save(path),
    "white on transparent": lambda image, path: make_transparent(np.array(image), 255).save(path),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_read_adjacency_is_invariant_to_image_encoding(encoding, tmp_path):
    ENCODINGS[encoding](Image.fromarray(DRAWING.image), tmp_path / "graph.png")
    assert matches_truth(read_adjacency(tmp_path / "graph.png"))


@pytest.mark.parametrize("scale", [0.35, 0.7, 5])
def test_read_adjacency_returns_image_coordinates_at_any_scale(scale):
    image = cv2.resize(DRAWING.image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    actual = read_adjacency(np.pad(image, ((300, 20), (900, 0), (0, 0)), constant_values=255))
    assert matches_truth(
        actual, DRAWING.truth.transform_nodes(lambda points: points * scale + (900, 300)), max(2, scale)
    )


@pytest.mark.parametrize("style", [{}, {"with_labels": True, "node_color": "gold", "node_shape": "s"}])
def test_read_adjacency_recovers_networkx_drawing(style, tmp_path):
    figure = Figure()
    nx.draw_networkx(PETERSEN, LAYOUT, ax=figure.add_subplot(title="Petersen"), **{"with_labels": False} | style)
    figure.savefig(tmp_path / "graph.png", dpi=150)
    assert nx.is_isomorphic(read_adjacency(tmp_path / "graph.png").to_networkx(), PETERSEN)


def test_read_adjacency_averaged_over_rotations_gives_same_graph(monkeypatch):
    sample = draw_paper_style(MATRIX, DRAWING.truth.nodes @ [[1, 0.2], [0, 0.6]])
    expected = read_adjacency(sample.image)
    monkeypatch.setattr("visadj_plugin.drawings.prediction._UNCERTAIN_EDGE_MARGIN", 1)
    actual = read_adjacency(sample.image)
    assert matches_truth(actual, sample.truth, radius=0.5)
    assert actual.confidence.min() > 0.9
    assert not np.array_equal(actual.nodes, expected.nodes)


def test_read_adjacency_recovers_curved_edges(tmp_path):
    figure, ring = Figure(), nx.cycle_graph(6)
    curved = {"arrows": True, "connectionstyle": "arc3,rad=0.25"}
    nx.draw(ring, nx.circular_layout(ring), ax=figure.add_subplot(), **curved)
    figure.savefig(tmp_path / "graph.png")
    assert nx.is_isomorphic(read_adjacency(tmp_path / "graph.png").to_networkx(), ring)


@pytest.mark.parametrize("name", ["neato", "circo"])
def test_read_adjacency_recovers_graphviz_drawing(program, name):
    sample = render_graphviz(program(name), nx.to_numpy_array(nx.house_x_graph()) > 0)
    assert matches_truth(read_adjacency(sample.image), sample.truth, 4)


@pytest.mark.parametrize("blank", [("RGB", (300, 200), "white"), ("L", (1, 1), 0), ("RGBA", (3000, 2), (0, 0, 0, 0))])
def test_adjacency_on_blank_image_writes_empty_graph(visadj, blank, tmp_path):
    Image.new(*blank).save(tmp_path / "blank.png")
    for name in ("out.graphml", "out.npz"):
        assert visadj("adjacency", tmp_path / "blank.png", "-o", tmp_path / name).exit_code == 0
    assert len(nx.read_graphml(tmp_path / "out.graphml")) == 0
    assert np.load(tmp_path / "out.npz")["matrix"].shape == (0, 0)


def test_read_adjacency_keeps_isolated_nodes():
    sample = draw_paper_style(np.zeros((3, 3), bool), np.array([(0, 0), (1, 0), (0.3, 0.8)]))
    assert read_adjacency(sample.image).matrix.tolist() == [[0] * 3] * 3


def test_adjacency_writes_several_graphs_and_overlays_to_new_directory(visadj, image_path, tmp_path):
    Image.new("L", (40, 40)).save(other := tmp_path / "v1.2.jpg")
    out = tmp_path / "new" / "out"
    assert visadj("adjacency", image_path, other, "-o", out, "--overlay", out).exit_code == 0
    assert {path.name: len(nx.read_graphml(path)) for path in out.glob("*.graphml")} == {
        "graph é.graphml": 10,
        "v1.2.graphml": 0,
    }
    x, y = DRAWING.truth.segments.mean(axis=1).astype(int).T
    red, green, blue = np.array(Image.open(out / "graph é-overlay.png"), int)[y, x].T
    assert (green > np.maximum(red, blue)).mean() > 0.7
    assert visadj("adjacency", image_path, "-o", out, "--format", "json").exit_code == 0
    assert (out / "graph é.json").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.png -o out.csv", "out.csv: has an unsupported extension"),
        ("a.png -o old.json", "old.json: already exists"),
        ("a.png -o out.json --format npz", "out.json: the extension does not match"),
        ("a.png truncated.png -o out.json", "out.json: is a file name"),
        ("a.png a.jpg -o out", "would both be written as a.graphml"),
        ("a.png missing.png -o out", "missing.png: cannot be read"),
        ("a.png truncated.png -o out", "truncated.png: is truncated"),
        ("old.json -o out.json", "old.json: is not a PNG or JPEG"),
        ("a.png -o out.json --overlay a.png --overwrite", "a.png: is an input"),
        ("a.png -o out.json --overlay over.svg", "over.svg: an overlay is a PNG"),
        ("a.png -o out.json --model roads", "is a model for roads"),
    ],
)
def test_adjacency_with_invalid_argument_exits_2_and_changes_no_file(
    visadj, image_path, tmp_path, monkeypatch, arguments, message
):
    from visadj_plugin.model.io.serialization import STARTER

    monkeypatch.chdir(tmp_path)
    png = image_path.read_bytes()
    for name, content in {"a.png": png, "a.jpg": png, "truncated.png": png[:900], "old.json": b"{}"}.items():
        (tmp_path / name).write_bytes(content)

    def read_files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = read_files()
    result = visadj("adjacency", *(STARTER if argument == "roads" else argument for argument in arguments.split()))
    assert result.exit_code == 2 and message in result.stderr
    assert read_files() == before


def test_extract_rejects_drawing_model(visadj, town, tmp_path):
    result = visadj("extract", town / "town.tif", "-o", tmp_path / "roads.gpkg", "--model", "starter-drawings")
    assert result.exit_code == 2 and "visadj adjacency" in result.stderr


def test_read_adjacency_rejects_input_over_limits_or_of_wrong_dtype(monkeypatch, image_path):
    image = np.full((512, 512, 3), 255, np.uint8)
    for x, y in np.ndindex(17, 17):
        cv2.circle(image, (16 + 30 * x, 16 + 30 * y), 5, (255, 0, 0), -1)
    with pytest.raises(InputError, match="the limit is 256"):
        read_adjacency(image)
    with pytest.raises(InputError, match="Pass uint8"):
        read_adjacency(image / 255)
    monkeypatch.setattr("visadj_plugin.drawings.images.MAX_PIXEL_COUNT", 1000)
    with pytest.raises(InputError, match="million pixels"):
        read_adjacency(image_path)

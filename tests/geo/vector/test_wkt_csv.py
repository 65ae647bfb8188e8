"""Seeded property tests of the WKT table reader."""

import csv
import io
import random
from contextlib import suppress

import pytest
import shapely

from visadj_plugin import InputError, read_network
from visadj_plugin.geo.vector.wkt_csv import read_wkt_csv


def generate_table(generator):
    """Return the text of a table in a random dialect, and the lines of each ImageId."""
    images = {
        f"AOI_{index}{generator.choice(['', ' é', ',;', '\u2028x'])}": [
            shapely.LineString([(generator.uniform(0, 1300), generator.uniform(0, 1300)) for _ in range(count)])
            for count in generator.choices([0, 2, 3, 40], k=generator.randint(1, 3))
        ]
        for index in range(generator.randint(1, 4))
    }
    rows = [
        {"ImageId": image_id, "WKT_Pix": line.wkt, "length_m": line.length}
        for image_id, lines in images.items()
        for line in lines
    ]
    stream = io.StringIO(generator.choice(["", "\ufeff", "Road labels\n\n"]), newline="")
    stream.seek(0, io.SEEK_END)
    writer = csv.DictWriter(
        stream,
        generator.sample(list(rows[0]), 3),
        delimiter=generator.choice(",;\t|"),
        lineterminator=generator.choice(["\n", "\r\n", "\r"]),
        quoting=generator.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    )
    writer.writeheader()
    writer.writerows(rows)
    return stream.getvalue(), images


@pytest.mark.parametrize("seed", range(30))
def test_read_wkt_csv_random_dialect_returns_written_lines(tmp_path, seed):
    text, expected = generate_table(random.Random(seed))
    (tmp_path / "a.csv").write_bytes(text.encode())
    actual = read_wkt_csv(tmp_path / "a.csv")
    assert list(actual) == list(expected)
    for image_id, lines in expected.items():
        assert shapely.equals_exact(actual[image_id], lines, 1e-9).all()


@pytest.mark.parametrize("seed", range(5))
def test_read_network_mutated_table_returns_finite_nodes_or_raises_input_error(tmp_path, seed):
    generator = random.Random(seed)
    for _ in range(40):
        content = bytearray(generate_table(generator)[0].encode())
        start = generator.randrange(len(content))
        content[start : start + generator.randint(0, 9)] = generator.choice([b"", b'"', b"(", b"\0", b"nan", b"e999"])
        (tmp_path / "a.csv").write_bytes(content)
        with suppress(InputError):
            nodes = read_network(tmp_path / "a.csv", image_id="AOI_0", join_lines=False).graph.nodes
            assert (abs(nodes) < 1e12).all()

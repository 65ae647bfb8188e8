import geopandas
import numpy as np
import pytest
import shapely

from visadj_plugin import Graph, InputError, RoadNetwork
from visadj_plugin.geo.frame import Frame
from visadj_plugin.geo.highways import classify_highways
from visadj_plugin.geo.projection import as_network

STRAIGHT_ROAD = [(0, 0), (30, 0), (40, 0), (50, 0)], [(0, 1), (1, 2), (2, 3)]


def create_network(**attributes):
    return RoadNetwork(Graph(*STRAIGHT_ROAD, None, attributes), Frame(60, 60))


def test_highway_is_most_probable_class_by_length():
    probabilities = [(0, 0, 0.7, 0.3), (0, 0, 0.3, 0.7), (0, 0, 0.3, 0.7)]
    (road,) = create_network(class_probabilities=probabilities, width_m=[4, 8, np.nan]).to_geodataframe().itertuples()
    assert (road.highway, road.speed_kph, road.travel_time_s, road.width_m) == ("service", 20, 9, 5)


def test_highway_without_class_probabilities_is_road():
    table = create_network().to_geodataframe()
    assert table[["highway", "speed_kph", "travel_time_s"]].to_numpy().tolist() == [["road", 30, 6]]
    assert "width_m" not in table


def test_component_is_ranked_by_total_length():
    graph = Graph([(0, 0), (5, 0), (0, 9), (50, 9), (0, 20), (20, 20)], [(0, 1), (2, 3), (4, 5)])
    table = RoadNetwork(graph, Frame(60, 60)).to_geodataframe()
    assert dict(zip(table.length_m, table.component, strict=True)) == {50: 0, 20: 1, 5: 2}


def test_road_is_split_where_attribute_changes():
    status = np.array(["new", "new", "matched"], object)
    table = create_network(status=status, lanes=[np.nan] * 3).to_geodataframe()
    assert table[["u", "v", "length_m", "status"]].to_numpy().tolist() == [[0, 1, 40, "new"], [1, 2, 10, "matched"]]


def test_one_way_lines_keep_their_direction():
    lines = [[(90, 0), (60, 0)], [(60, 0), (30, 0)], [(0, 0), (30, 0)], [(0, 0), (0, 500)]]
    table = geopandas.GeoDataFrame({"oneway": ["yes"] * 3 + ["no"]}, geometry=[*map(shapely.LineString, lines)])
    graph = as_network(table).to_networkx()
    directed_edges = {(line.coords[0], line.coords[-1]) for *_, line in graph.edges(data="geometry")}
    assert directed_edges == {((90, 0), (30, 0)), ((0, 0), (30, 0)), ((0, 0), (0, 500)), ((0, 500), (0, 0))}


def test_classify_highways_maps_osm_values_to_class_indices():
    values = ["trunk_link", "living_street", "Service", "['track', 'service']", "footway", "road", None]
    assert classify_highways(values).tolist() == [0, 1, 2, 3, -1, -1, -1]


@pytest.mark.parametrize(
    "text", ["highway,speed_kph\nroad,22.5\n", "\ufeffSpeeds\r\nSpeed_kph;Highway\r\n22,5;Road \r\n"]
)
def test_with_speeds_csv_overrides_default_and_stored_speeds(tmp_path, text):
    (tmp_path / "speeds.csv").write_text(text, encoding="utf-8", newline="")
    network = create_network(speed_kph=[90, 90, 90])
    assert network.to_geodataframe().travel_time_s.tolist() == [2]
    assert network.with_speeds(tmp_path / "speeds.csv").to_geodataframe().travel_time_s.tolist() == [8]


@pytest.mark.parametrize("row", ["road,0", "road,fast", "road,22,5", "road", ",5", "road,5\nroad,6", "road,nan"])
def test_with_speeds_invalid_row_raises_input_error_with_line_number(tmp_path, row):
    (tmp_path / "speeds.csv").write_text(f"highway,speed_kph\n{row}\n")
    with pytest.raises(InputError, match=r"speeds\.csv: line [23]"):
        create_network().with_speeds(tmp_path / "speeds.csv")

"""Print CosmiQ's APLS of one case as JSON, with its command-line defaults. Arguments: its checkout, the case."""

import fractions
import importlib
import json
import math
import sys

import geopandas
import pandas

# With the pandas of 2019, appending to an empty GeoDataFrame returned a GeoDataFrame.
geopandas.GeoDataFrame.append = lambda *arguments, **options: geopandas.GeoDataFrame(
    pandas.DataFrame.append(*arguments, **options)
)
fractions.gcd = math.gcd  # NetworkX 2.3 imports it, and Python 3.9 removed it.
sys.path.insert(0, f"{sys.argv[1]}/apls")
apls = importlib.import_module("apls")
apls.add_travel_time = lambda graph, **options: graph  # It requires speeds, and does not affect lengths.

graphs = [
    apls._create_gt_graph(f"{sys.argv[2]}/{name}.geojson", "", osmidx=first_id, osmNodeidx=first_id)[0]
    for name, first_id in (("truth", 0), ("proposal", 500))
]
results = apls.make_graphs(*graphs, weight="length", linestring_delta=50, is_curved_eps=-1, max_snap_dist=4)
truth_points, proposal_points = results[4:6]
scores = apls.compute_apls_metric(*results[6:], truth_points, proposal_points, min_path_length=0.001)
names = ("mean", "truth_onto_proposal", "proposal_onto_truth")
counts = {"truth": len(truth_points), "proposal": len(proposal_points)}
print(json.dumps({"apls": {name: float(scores[i]) for i, name in enumerate(names)}, "control_points": counts}))

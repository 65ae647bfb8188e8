"""Usage: python -m eval.graph_construction.picture -o docs/graph-construction.png --overwrite"""

from pathlib import Path

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from eval.graph_construction import options
from eval.graph_construction.data import IMAGE_SIZE, read_split
from eval.graph_construction.graphs import Cell, build_graphs
from eval.graph_construction.nodes import NODES, find_nodes
from eval.graph_construction.tables import COLUMNS
from visadj_plugin.cli import common
from visadj_plugin.files import atomic_output


@options.command
@common.output
@common.overwrite
@options.data
def main(output: Path, overwrite: bool, data: Path) -> None:
    """Draw one training image's graphs, with ViT features, as a PNG."""
    images, plotted_columns = (
        read_split(data, "train", 1).images,
        [edges for edges in COLUMNS if edges[1] != "no-edges"],
    )
    with atomic_output(output, overwrite=overwrite) as temporary_path:
        figure = Figure(figsize=(10.2, 5.3), layout="constrained")
        for nodes, row in zip(NODES, figure.subplots(len(NODES), len(plotted_columns)), strict=True):
            points = find_nodes(images, nodes)[0]
            for edges, axes in zip(plotted_columns, row, strict=True):
                graphs = build_graphs(images, Cell(nodes, "vit", *edges), 112)
                axes.imshow(images[0], "gray_r", vmax=600, extent=(0, IMAGE_SIZE, IMAGE_SIZE, 0))
                axes.add_collection(LineCollection(points[np.argwhere(np.triu(graphs.adjacency[0]))], lw=0.7))
                axes.plot(*points[graphs.node_mask[0].numpy()].T, ".", color="C3", markersize=4)
                axes.set(xticks=[], yticks=[], title=COLUMNS[edges] if nodes == "grid" else "")
            row[0].set_ylabel(nodes, size="large")
        figure.savefig(temporary_path, format="png", dpi=90, metadata={"Software": None})


if __name__ == "__main__":
    main()

"""`--graph-head visadj` for a SAM-Road++ checkout. The head for other pipelines is in `sam_road_patch.head`."""

"""The starter model's reliability curve: the fraction of candidate edges that are true, by their confidence.

Usage: python -m eval.reliability CONFIG OUTPUT.png DATA...
"""

import sys

import numpy as np
from matplotlib.figure import Figure

from eval.roads.validation_set import predict_validation_set
from visadj_plugin.inference.predictor import Predictor
from visadj_plugin.training.recipe import Labels

if __name__ == "__main__":
    config, output_path, *data = sys.argv[1:]
    predictor = Predictor.from_model()
    validation = predict_validation_set(predictor, config, data)
    confidences, labels = validation.collect_edge_labels(predictor.settings, Labels().radius)
    bins = np.minimum(10 * confidences, 9).astype(int)
    counts = np.bincount(bins)
    mean_confidences, true_fractions = (np.bincount(bins, values) / counts for values in (confidences, labels))
    errors = np.abs(mean_confidences - true_fractions)
    print(f"{counts.sum()} edges; calibration error {np.average(errors, weights=counts):.4f}")
    print(f"Largest error in a bin: {errors.max():.3f}")
    figure = Figure(figsize=(3.6, 3.4), layout="constrained")
    axes = figure.add_subplot(xlabel="Confidence", ylabel="Fraction of edges that are true")
    axes.plot([0, 1], [0, 1], color="0.75")
    axes.plot(mean_confidences, true_fractions, "o-")
    figure.savefig(output_path, dpi=100, metadata={"Software": None})

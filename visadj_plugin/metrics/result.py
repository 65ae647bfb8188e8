"""The scores of one tile."""

from dataclasses import dataclass, field

METRICS = ("apls", "topo_precision", "topo_recall", "topo_f1")


def compute_harmonic_mean(a: float, b: float) -> float:
    return 2 * a * b / (a + b) if a > 0 and b > 0 else 0.0


@dataclass(frozen=True)
class Score:
    """The scores of one pair of networks. Each is from 0 to 1, or None if it is undefined or was not requested.

    `details` has protocol-specific values, such as directional APLS and seed counts. `standard_error` has an entry
    for each metric if the network was sampled. `notes` lists the warnings.
    """

    apls: float | None = None
    topo_precision: float | None = None
    topo_recall: float | None = None
    details: dict[str, float | None] = field(default_factory=dict)
    standard_error: dict[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def topo_f1(self) -> float | None:
        if self.topo_precision is None or self.topo_recall is None:
            return None
        return compute_harmonic_mean(self.topo_precision, self.topo_recall)

    def to_dict(self) -> dict:
        metadata = {"standard_error": self.standard_error or None, "details": self.details, "notes": list(self.notes)}
        return {name: getattr(self, name) for name in METRICS} | metadata


def make_directional_details(forward: float | None, backward: float | None) -> dict[str, float | None]:
    return {"truth_onto_proposal": forward, "proposal_onto_truth": backward}

"""How to run, with the defaults filled in."""

from dataclasses import dataclass

_MOST_FITTED_TOYS = 10_000_000
_MOST_OTHER_TOYS = 100_000_000


@dataclass(frozen=True)
class Options:
    """With `toys`, that many are drawn and `precision` is not used."""

    precision: float = 0.05
    toys: int | None = None
    method: str = "auto"
    proposal: str = "auto"
    fitter: str = "auto"
    toys_per_draw: int = 1
    y_edges: tuple[float, ...] | None = None
    max_evaluations: int | None = None
    confidence_level: float = 0.95

    def work_limit(self, *, fits: bool) -> int:
        return self.max_evaluations or (_MOST_FITTED_TOYS if fits else _MOST_OTHER_TOYS)

"""The options of every question. The analysis file, Python and the command line all read them from here."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from rootpval._util.sizes import MAX_BINS
from rootpval._util.tables import NUMERIC, Count, Edges, Table, validated
from rootpval.errors import InputError

Fraction = Annotated[float, Field(gt=0, lt=1, allow_inf_nan=False), NUMERIC]
Seed = Annotated[int, Field(ge=0), NUMERIC]
Method = Literal["auto", "plain", "importance", "splitting"]
ProposalName = Literal["auto", "best_fit"]

_FINEST_PRECISION = 1e-12  # Far beyond any run, and the toys that it would take are still a finite number.

STOPPING, SAMPLING, COMPUTING = "When to stop", "Toys", "Computing"


def _option(default: Any, panel: str, metavar: str | None, text: str) -> Any:
    return Field(default, description=text, json_schema_extra={"panel": panel, "metavar": metavar})


class Toys(Table):
    """Options of a run. None stands for the default."""

    precision: Fraction = _option(0.05, STOPPING, "FRACTION", "The relative error wanted.")
    toys: Count | None = _option(None, STOPPING, "N", "Draw this many toys instead.")
    max_evaluations: Count | None = _option(None, STOPPING, "N", "Stop after this many evaluations.")
    seed: Seed | None = _option(None, SAMPLING, "S", "Default: a fresh one, which is recorded.")
    method: Method = _option("auto", SAMPLING, None, "How to reach the tail.")
    proposal: ProposalName = _option("auto", SAMPLING, None, "Where importance toys come from.")
    fitter: Literal["auto", "minuit"] = _option("auto", SAMPLING, None, "What fits the toys.")
    toys_per_draw: Count = _option(1, SAMPLING, "N", "Toys that share one draw from the priors.")
    confidence_level: Fraction = _option(0.95, SAMPLING, "FRACTION", "Of exclusions.")
    jobs: Count = _option(1, COMPUTING, "N", "Processes on this machine.")
    y_edges: Edges | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_none(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        return {key: item for key, item in given.items() if item is not None or key not in cls.model_fields}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if "precision" in self.model_fields_set:
            self.refuse_together("precision", "toys")
        if self.precision < _FINEST_PRECISION:
            raise InputError(f"`precision` is {self.precision:g}; the limit is {_FINEST_PRECISION:g}.")
        if self.y_edges is not None and len(self.y_edges) > MAX_BINS + 1:
            raise InputError(f"`y_edges` makes more than the limit of {MAX_BINS} bins.")
        return self

    @property
    def sampler(self) -> str:
        """The method, which a proposal of its own decides."""
        return "importance" if self.method == "auto" and self.proposal != "auto" else self.method

    def refuse_proposal(self) -> None:
        if self.proposal != "auto":
            raise InputError(f"The proposal {self.proposal} serves only run. Leave it at auto.")

    def overridden(self, given: Mapping[str, Any]) -> "Toys":
        """With `given` laid over these. A precision and a number of toys displace each other."""
        stated = self.model_fields_set
        if given.keys() & {"precision", "toys"}:
            stated = stated - {"precision", "toys"}
        return validated(Toys, {key: getattr(self, key) for key in stated} | dict(given))

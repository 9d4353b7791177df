"""A p-value from the histograms that a coffea processor fills, kept in the processor's output.

python macros/examples/from_coffea.py
"""

from pathlib import Path

import hist
from coffea import processor
from coffea.nanoevents import BaseSchema

import rootpval

DATA = Path(__file__).resolve().parents[2] / "data"


class Dimuons(processor.ProcessorABC):
    def process(self, events):
        dataset = events.metadata["dataset"]
        mass = hist.Hist.new.Log(40, 300, 2000, name="mass").Weight()
        mass.fill(events.mass, weight=1.0 if dataset == "data" else events.weight)
        return {dataset: mass}

    def postprocess(self, accumulator):
        """Runs once, on the histograms summed over all chunks."""
        cross_section = {"cross_section": {"up": 1.05, "down": 0.95}}
        samples = {
            "drell_yan": {"template": accumulator["drell_yan"], "systematics": cross_section},
            "zprime": {"template": accumulator["zprime"], "scale": "mu"},
        }
        analysis = rootpval.Analysis(
            title="A Z' at 1 TeV, from coffea",
            parameters={"mu": {"value": 0, "range": [0, float("inf")]}},
            channels={"mll": {"data": accumulator["data"], "samples": samples}},
            test={"null": {"mu": 0}},
        )
        accumulator["result"] = analysis.run(seed=1)
        return accumulator


def main():
    files = {
        name: {"files": {str(DATA / f"{name}.root"): "events"}} for name in ("data", "drell_yan", "zprime")
    }
    runner = processor.Runner(processor.IterativeExecutor(status=False), schema=BaseSchema, chunksize=10_000)
    output = runner(files, processor_instance=Dimuons())
    print(output["result"])


if __name__ == "__main__":
    main()

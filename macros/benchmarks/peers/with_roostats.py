"""Toys per CPU second in RooStats, and the time that its importance sampler needs for 10% at 5 sigma.

The folder of a binned case holds it as HistFactory XML.
"""

import math
import os

import common
import ROOT

RooStats = ROOT.RooStats


def fixed_mass():
    workspace = ROOT.RooWorkspace("w")
    workspace.factory(f"Gaussian::peak(x[{common.LOW}, {common.HIGH}], {common.MEAN}, {common.SIGMA})")
    workspace.factory(f"Exponential::continuum(x, slope[{-common.SLOPE}, -0.2, 0.1])")
    workspace.factory("SUM::model(fraction[0, 0, 1] * peak, continuum)")
    workspace["fraction"].setError(0.01)
    workspace["slope"].setError(0.002)
    config = RooStats.ModelConfig("ModelConfig", workspace)
    config.SetPdf("model")
    config.SetObservables("x")
    config.SetParametersOfInterest("fraction")
    config.SetNuisanceParameters("slope")
    data, x = ROOT.RooDataSet("obsData", "", workspace["x"]), workspace["x"]
    for event in common.fixed_mass_events():
        x.setVal(event)
        data.add(x)
    workspace.Import(data)
    return workspace, config


def histfactory():
    """The workspace of top.xml, with the parameters at their fit to the data under the null."""
    (measurement,) = RooStats.HistFactory.ConfigParser().GetMeasurementsFromXML("top.xml")
    measurement.CollectHistograms()
    if measurement.GetLumiRelErr() == 0:
        measurement.SetLumiRelErr(0.1)
        measurement.AddConstantParam("Lumi")
    workspace = RooStats.HistFactory.HistoToWorkspaceFactoryFast.MakeCombinedModel(measurement)
    config = workspace["ModelConfig"]
    for component in workspace.allPdfs():
        if component.InheritsFrom("RooRealSumPdf"):
            component.setAttribute("BinnedLikelihood")
    poi = config.GetParametersOfInterest().first()
    poi.setVal(0)
    poi.setConstant(True)
    config.GetPdf().fitTo(
        workspace["obsData"], GlobalObservables=config.GetGlobalObservables(), PrintLevel=-1
    )
    poi.setConstant(False)
    return workspace, config


def prepare(config, kind):
    """A sampler of the discovery statistic, and the null point. RooStats' statistic is q / 2."""
    statistic = RooStats.ProfileLikelihoodTestStat(config.GetPdf())
    ROOT.SetOwnership(statistic, False)
    statistic.SetOneSidedDiscovery(True)
    statistic.SetReuseNLL(True)
    statistic.SetStrategy(0)
    statistic.SetPrintLevel(-1)
    sampler = kind(statistic, 1)
    sampler.SetPdf(config.GetPdf())
    sampler.SetObservables(config.GetObservables())
    sampler.SetParametersForTestStat(config.GetParametersOfInterest())
    if config.GetGlobalObservables():
        statistic.SetGlobalObservables(config.GetGlobalObservables())
        sampler.SetGlobalObservables(config.GetGlobalObservables())
        sampler.SetGenerateBinned(True)
        sampler.SetUseMultiGen(True)
    else:
        sampler.SetNEventsPerToy(common.EVENTS)
    return sampler, ROOT.RooArgSet(
        config.GetParametersOfInterest(), config.GetNuisanceParameters()
    ).snapshot()


def plain(workspace, config, seconds):
    """Time the sampler that FrequentistCalculator runs, without the calculator's fits to the data."""
    sampler, null = prepare(config, RooStats.ToyMCSampler)
    tested = config.GetParametersOfInterest().snapshot()
    observed = 2 * sampler.GetTestStatistic().Evaluate(workspace["obsData"], tested)

    def run(toys):
        sampler.SetNToys(toys)
        return [
            max(2 * half, 0.0) for half in sampler.GetSamplingDistribution(null).GetSamplingDistribution()
        ]

    return common.measure(run, seconds) | {"observed": observed}


def importance(fraction, seconds):
    """Draw from one density, at this signal fraction, and scale the time to an error of 10%."""
    workspace, config = fixed_mass()
    sampler, null = prepare(config, RooStats.ToyMCImportanceSampler)
    workspace["fraction"].setVal(fraction)
    sampler.AddImportanceDensity(config.GetPdf(), config.GetParametersOfInterest())
    workspace["fraction"].setVal(0)
    sampler.SetApplyVeto(False)
    # It always draws from the null too. This setting gives the null the smallest share, a third.
    sampler.SetExpIncreasingNumToysPerDensity()
    share = 2 / 3
    tail = []

    def run(toys):
        sampler.SetNToys(toys)
        drawn = sampler.GetSamplingDistribution(null)
        pairs = list(zip(drawn.GetSamplingDistribution(), drawn.GetSampleWeights(), strict=True))
        tail.extend(weight * (2 * half >= common.OBSERVED) for half, weight in pairs[-int(share * toys) :])

    timing = common.measure(run, seconds)
    p = sum(tail) / len(tail)
    variance = sum(weight**2 for weight in tail) / len(tail) / p**2 - 1
    return {
        "settings": f"one density at fraction {fraction}",
        "cpu_seconds": 100 * variance / share / timing["toys_per_cpu_second"],
        "fitted_toys": round(100 * variance / share),
        "p": p,
        "p_error": p * math.sqrt(variance / len(tail)),
    }


def main():
    case, seconds, folder = common.arguments()
    os.chdir(folder)
    ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.FATAL)
    ROOT.Math.MinimizerOptions.SetDefaultMinimizer("Minuit2")
    ROOT.Math.MinimizerOptions.SetDefaultStrategy(0)
    ROOT.RooRandom.randomGenerator().SetSeed(1)
    if case == "time_to_answer":
        best = min((0.055, 0.063, 0.07), key=lambda fraction: importance(fraction, seconds)["cpu_seconds"])
        # Fresh toys, since the least of several noisy variances is too small.
        common.report(ROOT.__version__, **importance(best, 3 * seconds))
        return
    results, workspaces = {}, []
    for backend in ("cpu", "legacy"):
        ROOT.gInterpreter.ProcessLine(
            f'RooFit::EvalBackend::defaultValue() = RooFit::EvalBackend("{backend}").value();'
        )
        workspace, config = fixed_mass() if case == "fixed_mass" else histfactory()
        workspaces.append(workspace)
        results[f"Minuit2, strategy 0, {backend} backend"] = plain(workspace, config, seconds)
    common.report(ROOT.__version__, **common.fastest(results))


if __name__ == "__main__":
    main()

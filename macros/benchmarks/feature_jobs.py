"""The rows of features.py. Preparing a job, as by making its input files, is not timed."""

import itertools
import json
import math
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import feature_models as models
import numpy as np
from feature_models import Tables

import rootpval

Job = Callable[[], Any]
PRECISE = {"precision": 0.1}


@dataclass(frozen=True)
class Feature:
    """`prepare(size, folder)` gives the job. `size` is the small one, and counts `unit`."""

    name: str
    unit: str
    size: int
    prepare: Callable[[int, Path], Job]


def ask(tables: Tables, question: str = "run", **options: Any) -> Job:
    return lambda: getattr(rootpval.Analysis(**tables), question)(seed=1, **options)


def asking(
    model: Callable[[int], Tables], question: str = "run", **options: Any
) -> Callable[[int, Path], Job]:
    return lambda size, _: ask(model(size), question, **(options or PRECISE))


def plain_toys(tables: Tables, toys: int, _: Path) -> Job:
    return ask(tables, method="plain", toys=toys)


def shapes() -> Iterator[Feature]:
    for bins, free, shape in itertools.product((None, 80), (False, True), models.SHAPES):
        name = f"shape/{'binned' if bins else 'unbinned'}/{'free' if free else 'fixed'}/{shape}"
        toys = (600 if bins else 150) * (1 if free else 4)
        yield Feature(name, "toys", toys, partial(plain_toys, models.with_shape(shape, free=free, bins=bins)))


def fits() -> Iterator[Feature]:
    """Default runs to 10%, near 5 sigma."""
    for name, unit, size, model in (
        ("events", "events", 10_000, models.peak),
        ("bins", "bins", 500, lambda bins: models.peak(30_000, bins)),
        ("response", "bins", 40, models.with_response),
        ("free_mass_binned", "bins", 100, lambda bins: models.free_mass(bins=bins)),
        ("free_mass_unbinned", "events", 400, models.free_mass),
        ("free_mass_and_width", "bins", 60, lambda bins: models.free_mass(bins=bins, free_width=True)),
        ("two_peaks", "events", 150, models.two_peaks),
        ("template_bins", "bins", 500, models.templates),
        ("nuisance_parameters", "systematics", 30, lambda count: models.templates(systematics=count)),
        ("channels", "channels", 4, lambda count: models.templates(bins=25, channels=count)),
    ):
        yield Feature(f"fit/{name}", unit, size, asking(model))
    yield Feature("fit/toys", "toys", 10_000, partial(plain_toys, models.templates()))


def largest_step(counts: Any) -> Any:
    return np.abs(np.diff(np.sqrt(counts))).max(axis=-1)


def mean_mass(events: Any) -> Any:
    return np.mean(events, axis=1)


def statistics() -> Iterator[Feature]:
    """A fixed number of plain toys, and then splitting to 10% near 5 sigma."""
    for name, statistic in {
        "count": "count",
        "chi_square": "chi_square",
        "bump_hunter": "bump_hunter",
        "power_spectrum": {"name": "power_spectrum", "periods": [3, 20]},
        "wavelet": "wavelet",
        "function": largest_step,
        "function_per_toy": {"name": largest_step, "batch": False},
    }.items():
        yield Feature(f"statistic/{name}", "bins", 80, asking(partial(models.spectrum, statistic), toys=2000))
    unbinned = partial(models.spectrum, mean_mass, None)
    yield Feature("statistic/function_unbinned", "events", 500, asking(unbinned, toys=2000))

    def chi_square(bins: int) -> Tables:
        # Wilson and Hilferty's quantile.
        observed = bins * (1 - 2 / (9 * bins) + 5 * math.sqrt(2 / (9 * bins))) ** 3
        return models.spectrum("chi_square", bins, observed=observed)

    def shifted_mean(events: int) -> Tables:
        return unbinned(events, observed=math.sqrt(20 * 100) + 5 * 21.3 / math.sqrt(events))

    split = {"method": "splitting", **PRECISE}
    yield Feature("splitting/binned", "bins", 20, asking(chi_square, **split))
    yield Feature("splitting/unbinned", "events", 30, asking(shifted_mean, **split))


def questions() -> Iterator[Feature]:
    yield Feature("question/limit", "bins", 30, asking(partial(models.templates, signal=0), "limit"))
    yield Feature("question/scan", "points", 4, asking(models.mass_scan, "scan"))

    def with_alternative(bins: int) -> Tables:
        return models.templates(bins) | {"test": {"null": {"mu": 0}, "alternative": {"mu": 4}}}

    yield Feature("question/sensitivity", "bins", 30, asking(with_alternative, "sensitivity"))


def reading_ntuple(events: int, folder: Path) -> Job:
    import reading

    reading.write(folder / "events.root", events, reading.flat_basket)
    tables = models.peak(events / 2, 100)
    source = {"file": "events.root", "tree": "events", "variable": "mass / 10", "cut": reading.SELECTION}
    tables["channels"]["mass"]["data"] = source
    return lambda: rootpval.Analysis(folder=folder, **tables)


def reading_histograms(systematics: int, folder: Path) -> Job:
    import uproot

    counts, edges = np.geomspace(1000, 10, 50), np.linspace(*models.WINDOW, 51)
    with uproot.recreate(folder / "shapes.root") as file:
        file["background"] = counts, edges
        for i, (direction, factor) in itertools.product(range(systematics), (("Up", 1.01), ("Down", 0.99))):
            file[f"background_effect{i}{direction}"] = counts * factor, edges
    channel = {
        "template": {"file": "shapes.root", "histogram": "{sample}"},
        "variations": "{sample}_{systematic}{direction}",
        "samples": {"background": {}},
    }
    return lambda: rootpval.Analysis(folder=folder, channels={"mass": channel}, test={"statistic": "count"})


def result_files(count: int, folder: Path, toys: int = 1000) -> list[Path]:
    analysis, paths = rootpval.Analysis(**models.peak(bins=40)), [folder / f"{i}.root" for i in range(count)]
    for seed, path in enumerate(paths):
        analysis.run(toys=toys, seed=seed).write(path)
    return paths


def writing(toys: int, folder: Path) -> Job:
    return partial(plain_toys(models.peak(bins=40), toys, folder)().write, folder / "result.root")


def files() -> Iterator[Feature]:
    def reading_result(toys: int, folder: Path) -> Job:
        return partial(rootpval.read_result, *result_files(1, folder, toys))

    yield Feature("file/read_ntuple", "events", 300_000, reading_ntuple)
    yield Feature("file/read_histograms", "systematics", 30, reading_histograms)
    yield Feature("file/write_result", "toys", 15_000, writing)
    yield Feature("file/read_result", "toys", 15_000, reading_result)
    yield Feature(
        "file/merge", "files", 4, lambda n, folder: partial(rootpval.merge, result_files(n, folder))
    )


def toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(entry)}" for key, entry in value.items()) + "}"
    return json.dumps(value).replace("Infinity", "inf")


def command(*words: Any) -> Job:
    return partial(
        subprocess.run, [sys.executable, "-m", "rootpval", *words], check=True, stdout=subprocess.DEVNULL
    )


def commands() -> Iterator[Feature]:
    def asked(question: str, model: Callable[[int], Tables], size: int, folder: Path) -> Job:
        text = "".join(f"{key} = {toml(table)}\n" for key, table in model(size).items())
        (path := folder / "analysis.toml").write_text(text, encoding="utf-8")
        return command(question, path, "--precision=0.1", "--seed=1", "-o", folder / "result.root")

    def merged(count: int, folder: Path) -> Job:
        return command("merge", "-o", folder / "all.root", *result_files(count, folder))

    yield Feature("command/run", "bins", 50, partial(asked, "run", models.templates))
    yield Feature("command/limit", "bins", 30, partial(asked, "limit", partial(models.templates, signal=0)))
    yield Feature("command/scan", "points", 4, partial(asked, "scan", models.mass_scan))
    yield Feature("command/merge", "files", 4, merged)


FEATURES = {f.name: f for group in (shapes, fits, statistics, questions, files, commands) for f in group()}

"""Workspaces and template files, against pyhf."""

import copy
import json
import math
import re
from pathlib import Path

import numpy as np
import pyhf
import pytest
import uproot

from rootpval.config import Description
from rootpval.config.analysis_file import read_description
from rootpval.errors import InputError
from rootpval.fit.fits import FAILED
from rootpval.fit.fitters import fit_confirmed
from rootpval.fit.search import search_for_data
from rootpval.model.model import Model
from rootpval.readers.build import build

CASES = Path(__file__).parents[1] / "cases"
PUBLISHED = [
    "atlas_SUSY-2018-05_2L2J",
    "atlas_SUSY-2018-14_displaced",
    "atlas_SUSY-2018-16_sleptons",
    "atlas_SUSY-2018-31_sbottom_A",
    "pyhf_2-bin_1-channel",
    "pyhf_example_bkgonly",
]

pytestmark = pytest.mark.filterwarnings("ignore:jsonschema.RefResolver is deprecated")


def modifier(kind, name, data=None):
    return {"name": name, "type": kind, "data": data}


def sample(name, data, *modifiers):
    return {"name": name, "data": data, "modifiers": list(modifiers)}


def workspace(channels, observed, settings=()):
    return {
        "channels": [{"name": name, "samples": samples} for name, samples in channels.items()],
        "observations": [{"name": name, "data": data} for name, data in observed.items()],
        "measurements": [{"name": "main", "config": {"poi": "mu", "parameters": list(settings)}}],
        "version": "1.0.0",
    }


@pytest.fixture
def spec():
    """Every modifier and setting, with names shared between types and channels, and bins without errors."""
    lumi, free = modifier("lumi", "lumi"), modifier("shapefactor", "free")
    signal = [
        sample("signal", [1, 4, 2], modifier("normfactor", "mu"), lumi),
        sample(
            "top",
            [30, 20, 0],
            modifier("normsys", "jes", {"hi": 1.1, "lo": 0.8}),
            modifier("histosys", "jes", {"hi_data": [33, 21, 0.5], "lo_data": [28, 20.5, 0]}),
            modifier("staterror", "stat", [2, 1, 0]),
            modifier("normfactor", "k top"),
        ),
        sample("fakes", [9, 8, 7], free, modifier("shapesys", "closure", [1, 0, 2])),
        sample("rare", [3, -0.5, 0], modifier("staterror", "stat", [1, 0.5, 0.1]), lumi),
    ]
    control = [
        sample(
            "top", [80, 60, 40], modifier("staterror", "stat", [3, 0, 4]), modifier("normfactor", "k top")
        ),
        sample("fakes", [50, 40, 30], free, modifier("normsys", "jes", {"hi": 0.9, "lo": 0.95})),
        sample("rare", [5, 4, 3], modifier("staterror", "stat", [1, 0, 1])),
        sample(
            "other",
            [6, 5, 4],
            modifier("shapesys", "tuned", [1, 1, 1]),
            modifier("staterror", "own", [1, 1, 1]),
        ),
    ]
    settings = [
        {"name": "lumi", "auxdata": [1.01], "sigmas": [0.02], "inits": [1.0], "bounds": [[0.5, 1.5]]},
        {"name": "k top", "inits": [1.2], "bounds": [[0.1, 4]], "fixed": True},
        {"name": "jes", "auxdata": [0.3]},
        {"name": "tuned", "auxdata": [20, 30.5, 0], "factors": [25, 25, 2]},
        {"name": "own", "sigmas": [0.1, 0.2, 0.3], "auxdata": [1, 0.9, 1.1], "inits": [1, 0.9, 1.1]},
    ]
    return workspace({"sr": signal, "cr": control}, {"sr": [45, 30, 11], "cr": [140, 101, 80]}, settings)


def imported(folder, spec, patch=None, tables=None, **keys):
    (folder / "w.json").write_text(json.dumps(spec))
    if patch is not None:
        (folder / "p.json").write_text(json.dumps(patch))
        keys["patch"] = "p.json"
    return build(Description(workspace={"file": "w.json", **keys}, **(tables or {})), folder)


def oracle(spec):
    loaded = pyhf.Workspace(spec, validate=False)
    model = loaded.model(poi_name=None, validate=False)
    return model, loaded.data(model)


def assert_same_likelihood(setup, spec, rename=lambda name: name):
    reference, data = oracle(spec)
    config = reference.config
    start, bounds = np.array(config.suggested_init()), np.array(config.suggested_bounds())
    # Systematics go past one sigma, where the interpolation changes form.
    widths = np.where(start == 0, 0.7, 0.05) * ~np.array(config.suggested_fixed())
    steps = np.random.default_rng(1).normal(size=(12, len(start))) * np.linspace(0.1, 1, 12)[:, None]
    points = np.clip(start + widths * steps, *bounds.T)
    with np.errstate(invalid="ignore"):
        expected = np.array([reference.logpdf(point, data)[0] for point in points])
    valid = np.isfinite(expected) & [reference.expected_actualdata(point).min() >= 0 for point in points]
    assert valid.sum() >= 4

    model = Model(setup.spec)
    theta = points[valid][:, [config.par_names.index(rename(name)) for name in model.names]]
    found = model.log_density(theta, model.observed(setup.data))
    # The relative tolerance matters only beyond 1e6, where 1e-6 is lost to rounding.
    assert found - found[0] == pytest.approx(expected[valid] - expected[valid][0], abs=1e-6, rel=1e-12)


def fitted(setup, held=None):
    """Our best point, by name."""
    model, held = Model(setup.spec), held or {}
    start = model.point(held)
    search = search_for_data(model, model, model.free & ~model.mask(held), start)
    fits = search(fit_confirmed, model.observed(setup.data), start)
    assert fits.status[0] != FAILED
    return dict(zip(model.names, fits.theta[0], strict=True)), 2 * fits.value[0]


def assert_fit_is_as_good(setup, spec):
    reference, data = oracle(spec)
    best = fitted(setup)[0]
    ours = -2 * reference.logpdf([best[name] for name in reference.config.par_names], data)[0]
    theirs = pyhf.infer.mle.fit(data, reference, return_fitted_val=True)[1]
    assert ours <= theirs + 1e-6


def assert_same_parameters(setup, spec):
    config = oracle(spec)[0].config
    settings = zip(config.suggested_init(), config.suggested_bounds(), config.suggested_fixed(), strict=True)
    expected = {name: (v, *b, f) for name, (v, b, f) in zip(config.par_names, settings, strict=True)}
    measurement = spec["measurements"][0]["config"]
    bounded = [setting["name"] for setting in measurement["parameters"] if "bounds" in setting]
    if (interest := measurement["poi"]) in expected and interest not in bounded:
        expected[interest] = (expected[interest][0], 0, math.inf, False)
    assert {p.name: (p.value, p.low, p.high, p.fixed) for p in setup.spec.parameters} == expected


def test_parameters_of_every_modifier(tmp_path, spec):
    setup = imported(tmp_path, spec)
    assert_same_parameters(setup, spec)
    assert (setup.null, setup.refusal) == ({"mu": 0}, None)


def test_likelihood_of_every_modifier(tmp_path, spec):
    setup = imported(tmp_path, spec)
    assert_same_likelihood(setup, spec)
    assert_fit_is_as_good(setup, spec)


def test_a_misspelt_parameter_of_interest(tmp_path, spec):
    spec["measurements"][0]["config"]["poi"] = "MU"
    assert re.search(r"interest 'MU'.*Did you mean 'mu'", imported(tmp_path, spec).refusal)
    spec["measurements"][0]["config"]["poi"] = "mu_S"
    assert re.search(r"nothing to test. Add a signal.*name one of .*'mu'", imported(tmp_path, spec).refusal)
    assert imported(tmp_path, spec, tables={"test": {"null": {"mu": 0}}}).refusal is None


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_workspaces(shared_data, name):
    folder = shared_data / "workspaces"
    spec = json.loads((folder / f"{name}.json").read_text())
    setup = build(Description(workspace={"file": f"{name}.json"}), folder)
    assert_same_parameters(setup, spec)
    if name.startswith("atlas"):
        assert "'mu_SIG'" in setup.refusal
        assert setup.null == {}
    assert_same_likelihood(setup, spec)
    assert_fit_is_as_good(setup, spec)


def test_published_patchset(shared_data):
    folder = shared_data / "workspaces"
    files = {"file": "pyhf_example_bkgonly.json", "patch": "pyhf_example_patchset.json"}
    spec, patchset = (json.loads((folder / name).read_text()) for name in files.values())
    patched = pyhf.PatchSet(patchset).apply(spec, "patch_channel1_signal_syst1")
    setup = build(Description(workspace=files), folder)
    assert_same_likelihood(setup, dict(patched))
    assert_fit_is_as_good(setup, dict(patched))


@pytest.mark.parametrize("name", ["templates", "templates_mc_stat"])
def test_analysis_files_equal_their_workspaces(name):
    setup = build(read_description(CASES / f"{name}.toml"), CASES)
    spec = json.loads((CASES / f"{name}.json").read_text())
    assert_same_likelihood(setup, spec, lambda name: name.replace("staterror_mll", "mcstat"))


def test_a_combine_shapes_file(shared_data):
    path = CASES / "datacard.toml"
    assert len(path.read_text().splitlines()) <= 30
    with uproot.open(shared_data / "templates" / "datacard_part2.shapes.root") as file:
        histograms = dict(file["signal_region"].items(cycle=False))
    counts = {name: histogram.values().astype(float).tolist() for name, histogram in histograms.items()}
    samples = []
    for name in ("bbHtautau800", "ttbar", "diboson", "Ztautau", "jetFakes"):
        varied = [key[:-2] for key in counts if key.startswith(name) and key.endswith("Up")]
        modifiers = [
            modifier(
                "histosys",
                key[len(name) + 1 :],
                {"hi_data": counts[key + "Up"], "lo_data": counts[key + "Down"]},
            )
            for key in varied
        ]
        errors = modifier("staterror", "staterror_signal_region", histograms[name].errors().tolist())
        modifiers.append(modifier("normfactor", "mu") if name == "bbHtautau800" else errors)
        samples.append(sample(name, counts[name], *modifiers))
    assert sum(len(s["modifiers"]) for s in samples) == 17 + 5
    spec = workspace({"signal_region": samples}, {"signal_region": counts["data_obs"]})
    setup = build(read_description(path), shared_data / "templates")
    assert_same_likelihood(setup, spec)

    reference = pyhf.Workspace(spec).model()
    data, options = pyhf.Workspace(spec).data(reference), {"return_fitted_val": True, "tolerance": 1e-10}
    null = pyhf.infer.mle.fixed_poi_fit(5, data, reference, **options)[1]
    q = null - pyhf.infer.mle.fit(data, reference, **options)[1]
    assert fitted(setup, setup.null)[1] - fitted(setup)[1] == pytest.approx(q, abs=2e-4)


def replacing(path, value):
    return [{"op": "replace", "path": path, "value": value}]


def patchset(spec):
    patches = [
        {"metadata": {"name": f"m{n}", "values": [n]}, "patch": replacing("/channels/0/samples/0/data/0", n)}
        for n in (100, 200)
    ]
    metadata = {"digests": {"sha256": pyhf.utils.digest(spec)}, "labels": ["m"], "description": ""}
    return {"metadata": metadata, "patches": patches, "version": "1.0.0"}


def test_patchsets(tmp_path, spec):
    patches = patchset(spec)
    setup = imported(tmp_path, spec, patches, patch_name="m200")
    assert setup.spec.channels[1].samples[0].shape.counts[0] == 200
    assert set(setup.fingerprints) == {path.name for path in setup.paths} == {"w.json", "p.json"}
    with pytest.raises(InputError, match="choose one of 2 patches"):
        imported(tmp_path, spec, patches)
    with pytest.raises(InputError, match="no patch is named 'm300'"):
        imported(tmp_path, spec, patches, patch_name="m300")
    spec["observations"][0]["data"][0] += 1
    with pytest.raises(InputError, match="made for another workspace"):
        imported(tmp_path, spec, patches, patch_name="m200")


def test_measurements_and_scans(tmp_path, spec):
    spec["measurements"].append(other := copy.deepcopy(spec["measurements"][0]) | {"name": "other"})
    other["config"]["poi"] = "jes"
    assert imported(tmp_path, spec, measurement="other", tables={"scan": {"k top": [1, 2]}}).null == {
        "jes": 0
    }
    with pytest.raises(InputError, match="Did you mean 'other'"):
        imported(tmp_path, spec, measurement="others")
    with pytest.raises(InputError, match="must be fixed"):
        imported(tmp_path, spec, tables={"scan": {"jes": [1, 2]}})


def test_a_patch_of_the_models_parameters(tmp_path, spec):
    spec["measurements"].insert(0, {"name": "first", "config": {"poi": "mu", "parameters": []}})
    patch = [
        {"op": "add", "path": "/parameters/-", "value": {"name": "mu", "inits": [2], "bounds": [[0, 7]]}}
    ]
    patch += [{"op": "copy", "from": "/parameters/1/bounds", "path": "/parameters/2/bounds"}]
    patch += [{"op": "add", "path": "/parameters/2/inits", "value": [1]}]
    config = pyhf.Workspace(spec).model(measurement_name="main", patches=[patch]).config
    expected = dict(
        zip(
            config.par_names,
            zip(config.suggested_init(), config.suggested_bounds(), strict=True),
            strict=True,
        )
    )
    setup = imported(tmp_path, spec, patch, measurement="main")
    found = {p.name: (p.value, p.low, p.high) for p in setup.spec.parameters}
    assert found == {name: (value, *bounds) for name, (value, bounds) in expected.items()}
    assert (found["mu"], found["jes"]) == ((2, 0, 7), (1, 0.1, 4))


def test_a_shapefactor_shared_by_channels_of_different_sizes(tmp_path):
    def shared(wide):
        free = modifier("shapefactor", "free")
        signal = sample("s", [1, 2], modifier("normfactor", "mu"))
        channels = {wide: [sample("b", [10, 20, 30], free)], "m": [sample("b", [4, 5], free), signal]}
        return workspace(channels, {wide: [9, 22, 27], "m": [6, 8]})

    assert_same_parameters(imported(tmp_path, shared("a")), shared("a"))
    assert_same_likelihood(imported(tmp_path, shared("a")), shared("a"))
    # With the narrow channel first, pyhf scales the further bins by an unrelated parameter.
    assert_same_likelihood(imported(tmp_path, shared("z")), shared("a"))


def with_setting(name, modifier_name, *others):
    background = sample("b", [50], modifier("normfactor", modifier_name))
    channels = {"c": [sample("s", [9], modifier("normfactor", "mu")), background]}
    return workspace(channels, {"c": [77]}, [{"name": name, "fixed": True}, *others])


@pytest.mark.parametrize(
    ("name", "meant"),
    [("k_bgk", "k_bkg"), ("K", "k"), ("jse", "jes"), ("mu_tt", "mu_ttb"), ("k_W", "k_Z"), ("k ", "k")],
)
def test_a_misspelt_setting(tmp_path, name, meant):
    for others in ([], [{"name": meant, "inits": [2]}]):
        with pytest.raises(InputError, match=f"setting for {name!r}.*Did you mean {meant!r}"):
            imported(tmp_path, with_setting(name, meant, *others))
    assert imported(tmp_path, with_setting(name, meant, {"name": meant, "fixed": True})).warnings


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("mu_BG", "mu_ZG"),
        ("lumi", "Lumi"),
        ("k_sr2", "k_sr1"),
        ("alpha_pileup_weight", "pileup_weight"),
        ("top", "k"),
    ],
)
def test_a_leftover_setting(tmp_path, name, other):
    (warning,) = imported(tmp_path, with_setting(name, other)).warnings
    assert f"setting for {name!r}" in warning


TOP = "/channels/0/samples/1/modifiers"
SETTINGS = "/measurements/0/config/parameters"


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (f"{TOP}/0/type", "purity", "'purity'"),
        (f"{TOP}/0/data/lo", 0, "samples.top: the normsys 'jes' needs positive factors"),
        (f"{TOP}/1/data/hi_data", [1, 2], "the histosys 'jes' has 2 bins, but the sample has 3"),
        (f"{TOP}/3/name", "jes", "'jes' is both a normsys or histosys and a normfactor"),
        (f"{TOP}/3", modifier("shapesys", "closure", [1, 1, 1]), "cannot be shared"),
        (f"{TOP}/3", modifier("staterror", "stat", [1, 1, 1]), "has the staterror 'stat' twice"),
        ("/channels/0/samples/1/name", "signal", "two samples are named 'signal'"),
        ("/channels/0/samples/0/data/1", math.nan, "channels[0].samples[0].data[1]: should be a finite"),
        ("/observations/0/name", "SR", "channels.sr: has no entry in `observations`"),
        ("/observations/0/data", [1, 2], "has 3 bins, but 2 are observed"),
        ("/observations/0/data/0", -1, "observations[0].data[0]"),
        (f"{SETTINGS}/0", {"name": "lumi"}, "parameters.lumi: the measurement should state"),
        (f"{SETTINGS}/1/inits", [9], "parameters.k top: the value 9 is outside the range"),
        (f"{SETTINGS}/1/inits", [1, 1], "`inits` has 2 entries, but needs 1"),
        (f"{SETTINGS}/2", {"name": "jes", "sigmas": [2]}, "takes no `sigmas`"),
        (f"{SETTINGS}/2", {"name": "mu", "bounds": [[0.5, 2]]}, "null.mu: the value 0 is outside the range"),
        ("/measurements/0/config/poi", "free", "'free' has 3 parts"),
        ("/version", "2.0.0", "version: should be '1.0.0'"),
        ("/channels/7/name", "a", "p.json: operation 1 does not apply"),
    ],
)
def test_malformed_workspaces_are_refused_by_name(tmp_path, spec, path, value, message):
    with pytest.raises(InputError, match=re.escape(message)):
        imported(tmp_path, spec, replacing(path, value))


def test_a_channel_that_cannot_name_a_directory(tmp_path, spec):
    spec["channels"][0]["name"] = spec["observations"][0]["name"] = "sr/ee"
    with pytest.raises(InputError, match="'sr/ee' cannot name a directory"):
        imported(tmp_path, spec)


@pytest.mark.parametrize("patch", [[3], [{}], [{"op": "add", "path": 3}], {"op": "add"}, "text"])
def test_malformed_patches(tmp_path, spec, patch):
    with pytest.raises(InputError, match=r"p\.json"):
        imported(tmp_path, spec, patch)

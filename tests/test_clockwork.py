import pickle
import tomllib

import manual
import numpy as np
import pytest
import uproot
from building import built
from scipy import stats
from shape_checks import (
    build,
    check_derivatives,
    columns,
    ignore_floating_point_errors,  # noqa: F401
    integrals,
    quadrature,
)

from rootpval import clockwork
from rootpval.errors import InputError
from rootpval.model.model import Model

WINDOW = (225.0, 6000.0)
EFFICIENCY = "0.74 - 0.04 * exp(-(x - 200) / 100) - 0.08 * exp(-(x - 200) / 1000)"
RESOLUTION = "sqrt((0.12^2 / (x / 2) + 0.01^2) / 2)"


def signal(**changes):
    settings = {"k": 750, "m5": 6000, "efficiency": EFFICIENCY, "resolution": RESOLUTION, "luminosity": 139}
    return build("clockwork", WINDOW, **settings | changes)


def table(shared_data, name):
    return np.genfromtxt(shared_data / "clockwork" / name, delimiter=",", names=True)


@pytest.mark.parametrize("own_luminosity", [False, True])
def test_tower_matches_the_stored_table(shared_data, own_luminosity):
    stored = table(shared_data, "tower_k750_m3000.csv")
    path = shared_data / "clockwork" / "parton_luminosity_13tev.csv"
    options = {"luminosity": clockwork.LuminosityTable(path)} if own_luminosity else {}
    tower = clockwork.tower(k=750, m5=3000, **options)
    assert len(stored) == 38
    np.testing.assert_allclose(tower.mass[:38], stored["mass_gev"], rtol=1e-7)
    np.testing.assert_allclose(tower.cross_section[:38], stored["sigma_fb"], rtol=0.015)
    np.testing.assert_allclose(tower.width[:38], stored["total_width_gev"], rtol=0.06)
    np.testing.assert_allclose(tower.branching_ratios["photons"][:38], stored["br_gammagamma"], rtol=0.06)


def test_three_known_modes():
    tower, modes = clockwork.tower(k=750, m5=3000), [0, 9, 37]
    assert 750 / clockwork.period(750.0, 3000.0) == pytest.approx(10.7070, abs=5e-5)
    np.testing.assert_allclose(tower.mass[modes], [753.264025, 1026.240269, 2765.458669], rtol=1e-7)
    np.testing.assert_allclose(tower.width[modes], [2.8358e-4, 3.8828e-2, 1.5774], rtol=0.06)
    np.testing.assert_allclose(tower.cross_section[modes], [2.9892, 62.959, 2.4279], rtol=0.015)


def test_luminosity_fit_is_good_to_a_percent(shared_data):
    stored = table(shared_data, "parton_luminosity_13tev.csv")
    stored = stored[stored["mass_gev"] <= 7000]
    expected = stored["L_gg"] + 4 / 3 * (stored["L_uubar"] + stored["L_ddbar"])
    np.testing.assert_allclose(clockwork.parton_luminosity(stored["mass_gev"]), expected, rtol=0.01)


def test_branching_ratios():
    with_cascades, without = (clockwork.tower(cascades=choice) for choice in (True, False))
    np.testing.assert_allclose(sum(with_cascades.branching_ratios.values()), 1)
    assert without.branching_ratios["ee"][-1] == pytest.approx(6 / 283, rel=1e-3)
    assert not without.branching_ratios["cascades"].any()
    np.testing.assert_allclose(
        with_cascades.width * (1 - with_cascades.branching_ratios["cascades"]), without.width
    )


def test_thresholds():
    tower = clockwork.tower(k=100, m5=5000, max_mass=14000)
    for state, threshold in (("WW", 160.758), ("ZZ", 182.3752), ("hh", 250)):
        np.testing.assert_array_equal(tower.branching_ratios[state] > 0, tower.mass > threshold)
    assert (tower.cross_section[tower.mass < 12000] > 0).all()
    assert not tower.cross_section[tower.mass >= 13000].any()
    assert 14000 - clockwork.period(100.0, 5000.0) < tower.mass[-1] <= 14000
    assert len(clockwork.tower(k=8000).mass) == 0


@pytest.mark.parametrize("arguments", [{"k": 0}, {"m5": -1}, {"k": np.nan}, {"max_mass": np.inf}, {"k": "7"}])
def test_tower_refuses_bad_masses(arguments):
    with pytest.raises(InputError, match=f"^{next(iter(arguments))} is"):
        clockwork.tower(**arguments)


def test_too_many_modes():
    with pytest.raises(InputError, match="limit"):
        clockwork.tower(k=0.01)


def test_own_luminosity_table(tmp_path):
    path = tmp_path / "partons.csv"
    rows = [f"{m},{1e12 / m**4},{1.5e12 / m**4},0" for m in (500, 1000, 2000)]
    path.write_text("\n".join(["mass_gev,L_gg,L_uubar,L_ddbar", *rows]))
    mass = np.array([300.0, 777.0, 5000.0])
    np.testing.assert_allclose(clockwork.LuminosityTable(path)(mass), 3e12 / mass**4)
    shape = signal(k="k", parton_luminosity=path)
    tower = clockwork.tower(750, 6000, max_mass=6000, luminosity=lambda m: 3e12 / m**4)
    np.testing.assert_allclose(
        integrals(signal(efficiency=1, resolution=1e-6, parton_luminosity=path), WINDOW, {}),
        139 * tower.cross_section @ tower.branching_ratios["ee"],
    )
    check_derivatives(shape.integrator(np.linspace(*WINDOW, 90), {}), columns({"k": 750}), tolerance=1e-4)


PARTONS = "mass_gev,L_gg,L_uubar,L_ddbar\n500,16,12,12\n1000,1,0.75,0.75\n"


@pytest.mark.parametrize(
    "text",
    [
        *(PARTONS.replace(",", separator) for separator in (", ", " , ", ";", "\t", "   ")),
        *(PARTONS.replace("\n", end) for end in ("\r\n", "\n\n", "\n,,,\n", ",\n", "\n# A note\n")),
        PARTONS.upper(),
        "\ufeffPartons, at 13 TeV\n" + PARTONS,
        'L_ddbar,note,"mass_gev",L_gg,L_uubar\n12,"a, b",500,16,12\n0.75,,1e3,1,0.75',
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    (tmp_path / "partons.csv").write_bytes(text.encode())
    assert clockwork.LuminosityTable(tmp_path / "partons.csv")(np.array(777.0)) == pytest.approx(
        3e12 / 777**4
    )


def test_the_table_is_among_the_hashed_inputs(tmp_path):
    def setup(text):
        (tmp_path / "partons.csv").write_bytes(text.encode())
        keys = {"k": 750, "m5": 6000, "efficiency": 1, "resolution": 0.01, "parton_luminosity": "partons.csv"}
        samples = {"s": {"shape": "clockwork", "mass_scale": 1.01, **keys}}
        return built({"range": WINDOW, "bins": 9, "luminosity": 1, "samples": samples}, tmp_path)

    assert setup(PARTONS).paths == {(tmp_path / "partons.csv").resolve()}
    assert setup(PARTONS).fingerprints == setup(PARTONS.replace("\n", "\r\n")).fingerprints
    assert setup(PARTONS).fingerprints != setup(PARTONS.replace("16", "17")).fingerprints


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (None, "Cannot read"),
        ("1,2\n", "line 2: has 2 cells, but the header has 4"),
        ("1,1,1,1\n\n2,5,1,1,1\n", "line 4: has 5 cells"),
        ('1,1,1,1\n2,"1,5",1,1\n', "line 3: L_gg is '1,5'"),
        ("1,1,,1\n", "line 2: L_uubar is ''"),
        ("1,5,1,-1\n", "line 2: L_ddbar is -1"),
        ("1,nan,1,1\n", "line 2: L_gg is nan"),
        ("#N/A,1,1,1\n", "line 2: mass_gev is '#n/a'"),
        ("1,0,0,0\n", "line 2: all luminosities are 0"),
        ("", "two or more"),
        ("2,1,1,1\n1,1,1,1\n", "line 3: the masses must be rising"),
    ],
)
def test_bad_luminosity_table(tmp_path, rows, message):
    path = tmp_path / "partons.csv"
    if rows is not None:
        path.write_text("mass_gev,L_gg,L_uubar,L_ddbar\n" + rows)
    with pytest.raises(InputError, match=message):
        clockwork.LuminosityTable(path)


def test_known_yield():
    assert integrals(signal(), WINDOW, {})[0] == pytest.approx(264, abs=1)


@pytest.mark.parametrize(("final_state", "cascades"), [("ee", True), ("mumu", False), ("photons", True)])
def test_spectrum_is_the_sum_of_smeared_modes(final_state, cascades):
    shape = signal(
        efficiency="0.5 + x / 1e5", resolution="0.1 / sqrt(x)", final_state=final_state, cascades=cascades
    )
    tower = clockwork.tower(750, 6000, cascades=cascades)
    events = 139 * (0.5 + tower.mass / 1e5) * tower.cross_section * tower.branching_ratios[final_state]
    modes, edges = stats.norm(tower.mass, 0.1 * np.sqrt(tower.mass)), np.linspace(*WINDOW, 1001)
    expected = np.diff(modes.cdf(edges[:, None]), axis=0) @ events
    np.testing.assert_allclose(integrals(shape, edges, {}), expected, rtol=1e-7, atol=1e-10)
    x = np.random.default_rng(1).permutation(edges)
    found = pickle.loads(pickle.dumps(shape)).density(x[None], {})[0]
    np.testing.assert_allclose(found, modes.pdf(x[:, None]) @ events, rtol=1e-7, atol=1e-10)


def test_spectrum_peaks_at_the_period():
    edges = np.linspace(750, 3000, 1126)
    mass, period = (edges[1:] + edges[:-1]) / 2, clockwork.period(750.0, 6000.0)
    weighted = integrals(signal(), edges, {}) / clockwork.parton_luminosity(mass)
    ratios = np.linspace(0.8, 1.2, 401)
    power = np.abs(np.exp(2j * np.pi * np.sqrt(mass**2 - 750**2) / (period * ratios[:, None])) @ weighted)
    assert ratios[power.argmax()] == pytest.approx(0.999, abs=0.0015)


def test_batches_and_derivatives():
    shape = signal(k="k", m5="m5", efficiency=f"e * ({EFFICIENCY})", resolution=f"r * {RESOLUTION}")
    points = [{"k": 750, "m5": 6000, "e": 1, "r": 1}, {"k": 150, "m5": 3000, "e": 0.9, "r": 1.3}]
    edges = np.linspace(*WINDOW, 300)
    for function in (shape.integrator(edges, {}), lambda values: shape.density(edges[None], values)):
        alone = [function(columns(point))[0] for point in points]
        np.testing.assert_allclose(function(columns(*points)), alone, rtol=1e-12)
        check_derivatives(function, columns(*points), tolerance=1e-5)
        for change in ({"k": -1}, {"r": 0}):
            spoilt = function(columns(points[0], points[0] | change))
            np.testing.assert_allclose(spoilt[0], alone[0], rtol=1e-12)
            assert np.isnan(spoilt[1]).all()


def test_tower_above_the_window_gives_nothing():
    assert not integrals(signal(k=20000), WINDOW, {}).any()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"luminosity": None}, "luminosity"),
        ({"final_state": "photon"}, "'mumu' or 'photons'"),
        ({"cascades": "no"}, "cascades: should be a valid boolean"),
        ({"resolution": 0}, "'resolution'.*positive"),
        ({"k": -750}, "'k'.*positive"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises(InputError, match=message):
        signal(**changes)


def test_known_dielectron_densities():
    shape = build("dilepton", WINDOW)
    density = 178000 * shape.density(np.array([[300.0, 1000, 3000]]), {})[0] / integrals(shape, WINDOW, {})
    np.testing.assert_allclose(density, [785.8, 3.270, 0.004798], rtol=2e-4)


def test_dielectron_spectrum_describes_the_published_counts(shared_data):
    with uproot.open(shared_data / "templates" / "atlas_dilepton_139fb.root") as file:
        counts, edges = file["ee"].to_numpy()
    shape = build("dilepton", WINDOW)
    expected = 178000 * integrals(shape, edges, {}) / integrals(shape, WINDOW, {})
    used = expected > 5
    assert used.sum() == 66
    assert np.sum((counts - expected)[used] ** 2 / expected[used]) == pytest.approx(75.7, abs=0.1)


def test_dimuon_bins_and_derivatives():
    def density(m):
        x, log = m / 13000, np.log(m / 13000)
        power = -7.38 - 4.132 * log - 1.0637 * log**2 - 0.1022 * log**3
        return (1 - x ** (1 / 3)) ** 11.8 * x**power / ((m - 91.1876) ** 2 + 2.4952**2)

    edges = np.geomspace(*WINDOW, 40)
    found = integrals(build("dilepton", WINDOW, flavour="mumu"), edges, {})
    np.testing.assert_allclose(found, quadrature(density, edges), rtol=1e-7)
    point = columns({"c": 1 / 3, "b": 11.8, "p0": -7.38, "p1": -4.132, "p2": -1.0637, "p3": -0.1022})
    shape = build("dilepton", WINDOW, **{key: key for key in point})
    np.testing.assert_allclose(shape.integrator(edges, point)(point)[0], found, rtol=1e-7)
    check_derivatives(shape.integrator(edges, point), point)


def test_example_of_the_manual():
    channel = tomllib.loads(manual.blocks("clockwork.md", "toml")[0])["channels"]["ee"]
    model = Model(built(channel, parameters={"mu": {"value": 1}}).spec)
    without, with_signal = model.expected(np.array([[0.0], [1.0]])).sum(axis=1)
    assert without == pytest.approx(178000)
    assert with_signal - without == pytest.approx(264, abs=0.5)

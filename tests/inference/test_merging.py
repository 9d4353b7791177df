import math

import numpy as np
import pytest
from known_results import changed, counting, discovery, p_value_keys, poisson_toys
from scipy import stats

from rootpval._util import sizes
from rootpval.errors import InputError
from rootpval.inference.merge import merge


def merged(*parts):
    return merge(parts)


def near(value, rel=1e-12):
    return pytest.approx(value, rel=rel, abs=0)


@pytest.mark.parametrize(("side", "observed"), [("right", 8.0), ("left", 3.0)])
def test_parts_give_what_one_run_of_all_their_toys_gives(side, observed):
    sizes = {1: 3000, 2: 500, 3: 8000}
    result = merged(*(counting(seed, toys, observed, side) for seed, toys in sizes.items()))
    pooled = [
        np.concatenate(column) for column in zip(*map(poisson_toys, sizes, sizes.values()), strict=True)
    ]
    whole = counting(observed=observed, side=side, values=pooled)
    for key in ("p", "z", "p_alternative", "cls", "toys", "evaluations", "tail_toys"):
        assert getattr(result, key) == near(getattr(whole, key)), key
    for key in ("p_error", "z_error", "p_alternative_error", "cls_error", "effective_toys"):
        assert getattr(result, key) == near(getattr(whole, key), 0.01), key
    for name in ("y_null", "y_alternative"):
        mine, theirs = getattr(result.findings, name), getattr(whole.findings, name)
        assert mine.toys == theirs.toys
        np.testing.assert_allclose(mine.probabilities, theirs.probabilities, rtol=1e-12)
        np.testing.assert_allclose(mine.tail, theirs.tail, rtol=1e-12)
        errors = np.where(theirs.probabilities > 0, theirs.errors, 1 / theirs.toys)
        np.testing.assert_allclose(mine.errors, errors, rtol=0.01)
    np.testing.assert_allclose(result.findings.rows.log_weight, whole.findings.rows.log_weight)
    np.testing.assert_array_equal(result.findings.rows.statistic, pooled[0])
    assert (result.seed, result.seeds, result.toys_tree_complete) == (1, [1, 2, 3], True)


def test_parts_without_a_toy_in_the_tail_count_as_zero():
    parts = [counting(seed, 500, observed=12.0) for seed in range(40)]
    assert 0 < sum(part.p_is_bound for part in parts) < 40
    result = merged(*parts)
    assert not result.p_is_bound
    assert result.p == near(result.tail_toys / 20_000)
    assert abs(result.p - stats.poisson.sf(11, 4)) < 4 * result.p_error


def test_bound_from_all_independent_toys():
    result = merged(counting(1, 1000, 20.0), counting(2, 3000, 20.0, toys_per_draw=10))
    assert result.p_is_bound
    assert (1 - result.p) ** 1300 == pytest.approx(0.05)
    assert result.z == pytest.approx(stats.norm.isf(result.p))


def test_a_doubtful_weighted_part_makes_a_bound():
    good = discovery(1, p_local=1e-8, p_local_error=1e-9)
    result = merged(good, discovery(2, **p_value_keys(1e-4, 0, bound=True)))
    assert result.p_is_bound
    assert result.p == near((1e-4 + good.p + stats.norm.isf(0.05) * good.p_error) / 2)
    assert (result.z_error, result.trials_factor) == (None, None)
    assert merge([result, discovery(3)]).p_is_bound


def test_empty_plain_toys_cannot_dilute_weighted_ones():
    weighted = counting(2, 100, 20.0, method="importance", **p_value_keys(1e-8, 1e-9))
    with pytest.raises(InputError, match="part 1 with weighted toys"):
        merged(counting(1, 5000, 20.0), weighted)
    result = merged(counting(1), counting(2, method="splitting"))
    assert result.method == "mixed"
    assert "different methods" in result.warnings[0]


def test_errors_too_small_to_square(tmp_path):
    paths = [tmp_path / f"{seed}.root" for seed in range(4)]
    for seed, path in enumerate(paths):
        discovery(seed, q=1000.0, method="splitting").write(path)
    result = merge(paths)
    # As from the spread of all 8,000 toys about their common mean.
    relative = 0.05 * math.sqrt(1999 / 7999)
    assert result.p_error == near(relative * stats.norm.sf(math.sqrt(1000)))
    assert result.effective_toys == near(relative**-2)
    y = result.findings.y_null
    np.testing.assert_allclose(y.errors[1:], relative * y.probabilities[1:], rtol=1e-12)
    np.testing.assert_allclose(y.tail_errors, relative * y.tail, rtol=1e-12)


def test_derived_values_are_recomputed():
    failed = {"mean_weight": {"value": 9.0, "limit": 4.0, "passed": False}}
    result = merged(
        discovery(1, toys=1000, p_local=1e-8, p_local_error=4e-9, failed_fits=1),
        discovery(2, toys=3000, p_local=2e-8, p_local_error=1e-9, failed_fits=2, warnings=["Hm."]),
    )
    squares = 1000 * (999 * 4**2 + 7.5**2) + 3000 * (2999 * 1**2 + 2.5**2)
    from_toys, from_failed_fits = math.sqrt(squares / 4000 / 3999), (1000 * 4 + 3000 * 1) / 4000
    error = 1e-9 * math.hypot(from_toys, from_failed_fits)
    assert (result.p_local, result.p_local_error) == near((1.75e-8, error))
    assert result.z_local == near(stats.norm.isf(1.75e-8))
    assert result.trials_factor == near(stats.norm.sf(5) / 1.75e-8)
    assert (result.failed_fits, result.warnings) == (3, ["In 1 of 2 parts: Hm."])
    result = merged(discovery(1), discovery(2, checks=failed))
    assert (result.checks, result.p_is_bound) == (failed, True)


def test_no_p_value_stays_none():
    none = {"p": None, "p_error": None, "z": None, "z_error": None}
    result = merged(*(discovery(n, **none, p_partial=n * 1e-8, p_partial_error=1e-9) for n in (1, 2)))
    assert (result.p, result.z, result.p_partial) == (None, None, near(1.5e-8))
    result = merged(*(changed(discovery(n, **none), observed=None) for n in (1, 2)))
    assert (result.p, result.toys) == (None, 4000)


def test_merging_in_steps_changes_nothing():
    a, b, c = (counting(seed, 700 * seed) for seed in (1, 2, 3))
    steps, once = merge([merge([a, b]), c]), merge([a, b, c])
    for key in ("p", "p_error", "cls", "cls_error", "seeds", "effective_toys"):
        assert getattr(steps, key) == near(getattr(once, key), 1e-9)
    with pytest.raises(InputError, match="seed 2"):
        merge([steps, b])


def test_rows_are_capped(monkeypatch):
    monkeypatch.setattr(sizes, "MAX_STORED_TOYS", 70)
    result = merged(discovery(1), discovery(2), discovery(3))
    rows = result.findings.rows
    assert len(rows.statistic) == len(rows.log_weight) == len(rows.parameters["mu"]) == 70
    assert not result.toys_tree_complete


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"seeds": [7, 1]}, "seed 1"),
        ({"analysis": {"test": {"null": {"mu": 1.0}}}}, r"analyses \(at 'test.null.mu'\)"),
        ({"inputs": {"data.root": "def"}}, r"input files \(at 'data.root'\)"),
        ({"observed": 25.0001}, "observed values"),
        ({"observed": None}, "observed values"),
        ({"ensemble": "fixed"}, "ensembles"),
        ({"proposal": "best_fit"}, "proposals"),
        ({"point": {"k": 1.0}}, "scan points"),
        ({"p": None}, "only one has a p-value"),
    ],
)
def test_refusals(keys, message):
    with pytest.raises(InputError, match=f"part 1 and part 2.*{message}"):
        merged(discovery(1), changed(discovery(2), **keys))


def test_bins_and_arguments():
    other = discovery(2)
    assert merged(discovery(1), changed(other, observed=25 + 1e-12)).observed == 25
    with pytest.raises(InputError, match="bins in y_null"):
        merged(discovery(1), changed(other, y_null=counting().findings.y_null))
    with pytest.raises(InputError, match="nothing to merge"):
        merge([])
    with pytest.raises(InputError, match="list"):
        merge("part.root")


def test_the_doubt_from_failed_fits_does_not_shrink():
    parts = [counting(seed, 2000) for seed in range(4)]
    doubtful = [changed(p, failed_fits=40, p_error=math.hypot(p.p_error, 0.02)) for p in parts]
    assert merged(*doubtful).p_error == near(math.hypot(merged(*parts).p_error, 0.02), 1e-3)


def test_a_bound_keeps_the_toys_whose_fits_failed():
    parts = [changed(counting(seed, 1000, 20.0), failed_fits=30, p=0.033, p_error=0.033) for seed in (1, 2)]
    result = merged(*parts)
    assert result.p_is_bound
    assert result.p == near(0.033)


@pytest.mark.parametrize("failed_fits", [0, 3])
def test_errors_of_format_1_that_may_come_from_failed_fits_do_not_shrink(failed_fits):
    local = {"p_local": 1e-8, "p_local_error": 1e-9, "failed_fits": failed_fits}
    searches = merged(*(discovery(seed, **local) for seed in range(4)))
    # All of this error on CLs is that of CLb.
    cls = {"p_alternative": 0.2, "p_alternative_error": 0.0, "cls": 0.4, "cls_error": 0.04}
    counts = merged(*(counting(seed, failed_fits=failed_fits, **cls) for seed in range(4)))
    share = math.hypot(1 / 2, 1 if failed_fits else 0)
    assert searches.p_local_error == near(share * 1e-9, 0.01)
    assert counts.cls_error == near(share * 0.04, 0.01)

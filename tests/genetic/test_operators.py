"""Crossovers and mutations keep their space, and do what their names say."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import stats

import streamopt as so
from streamopt import operators
from streamopt.testing import check_crossover, check_mutation

# Bounds out to the ends of the floats, which the public strategies keep clear of.
sizes = st.integers(1, 12)
ends = st.floats(allow_nan=False, allow_infinity=False)
reals = st.tuples(ends, ends).map(lambda pair: so.Real(*sorted(pair)))
logs = st.floats(1e-9, 1).map(lambda low: so.Real(low, 10, log=True))
integers = st.builds(so.Integer, st.integers(-(2**52), 2), st.integers(2, 2**52))
choices = st.integers(1, 5).map(lambda n: so.Choice(range(n)))
mixed = st.tuples(reals | logs | integers, st.lists(reals | integers | choices, max_size=6)).map(
    lambda parts: so.Problem(None, dict(zip("abcdefg", [parts[0], *parts[1]], strict=False))).space
)
bits, permutations = sizes.map(so.Bits), sizes.map(so.Permutation)

CROSSOVERS = {
    **dict.fromkeys(["one_point", "two_point", "uniform"], mixed | bits),
    **dict.fromkeys(["blend", "differential", "simulated_binary"], mixed),
    **dict.fromkeys(["order", "partially_mapped"], permutations),
}
MUTATIONS = {
    "reset": mixed | bits,
    "bit_flip": bits,
    **dict.fromkeys(["gaussian", "polynomial"], mixed),
    **dict.fromkeys(["swap", "inversion"], permutations),
}
WIDE = [(-1000, 1000)]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("name", CROSSOVERS)
def test_a_crossover_is_pure_and_keeps_its_space(name):
    check_crossover(getattr(operators, name), CROSSOVERS[name], examples=50)


@pytest.mark.parametrize("name", MUTATIONS)
def test_a_mutation_is_pure_and_keeps_its_space(name):
    check_mutation(getattr(operators, name), MUTATIONS[name], examples=50)


def test_operators_take_no_rows(rng):
    nobody = np.empty((0, 1))
    assert operators.gaussian(nobody, 1.0, WIDE, rng).shape == (0, 1)
    assert operators.blend(nobody, nobody, WIDE, rng)[0].shape == (0, 1)


@pytest.mark.parametrize("name", CROSSOVERS)
@given(data=st.data())
def test_equal_parents_have_equal_children(name, data):
    space, rng = data.draw(CROSSOVERS[name]), np.random.default_rng(0)
    parents = space.sample(rng, 5)
    if name == "differential":  # It also draws on other pairs.
        parents[:] = parents[0]
    for children in getattr(operators, name)(parents, parents, space, rng):
        np.testing.assert_array_equal(children, parents)


def crossed_bits(cross, rng):
    first, second = cross(np.zeros((3000, 6)), np.ones((3000, 6)), so.Bits(6), rng)
    assert (first + second == 1).all()
    patterns, counts = np.unique(first, axis=0, return_counts=True)
    assert stats.chisquare(counts).pvalue > 1e-4
    return {"".join(map(str, row)) for row in patterns}


def test_one_point_makes_every_inner_cut_alike(rng):
    assert crossed_bits(operators.one_point, rng) == {"0" * k + "1" * (6 - k) for k in range(1, 6)}


def test_two_point_makes_every_pair_of_cuts_alike(rng):
    expected = {"0" * a + "1" * (b - a) + "0" * (6 - b) for b in range(7) for a in range(1, b)}
    assert crossed_bits(operators.two_point, rng) == expected


def test_uniform_makes_every_pattern_alike(rng):
    assert len(crossed_bits(operators.uniform, rng)) == 64


def test_blend_is_uniform_on_the_widened_interval(rng):
    parents = np.full((5000, 1), 1.0), np.full((5000, 1), 3.0)
    for children in operators.blend(*parents, WIDE, rng, alpha=0.25):
        assert stats.kstest(children.ravel(), stats.uniform(0.5, 3).cdf).pvalue > 1e-3


@pytest.mark.parametrize("eta", [2, 15])
def test_simulated_binary_keeps_the_mean_and_has_the_published_spread(rng, eta):
    parents = np.full((2000, 5), 1.0), np.full((2000, 5), 3.0)
    first, second = operators.simulated_binary(*parents, WIDE * 5, rng, eta=eta)
    np.testing.assert_allclose(first + second, 4)
    spread = np.abs(first - second)[np.abs(first - second) != 2] / 2
    assert len(spread) == pytest.approx(5000, rel=0.05)
    shares = np.where(spread < 1, spread ** (eta + 1) / 2, 1 - spread ** -(eta + 1) / 2)
    assert stats.kstest(shares, "uniform").pvalue > 1e-3


def test_differential_follows_the_parents_line_or_changes_few_genes(rng):
    first, second = rng.normal(size=(2, 4000, 1)) * np.ones(40)
    children, _ = operators.differential(first, second, WIDE * 40, rng)
    on_the_line = (np.ptp(children, axis=1) == 0) & (children != first).all(axis=1)
    assert on_the_line.mean() == pytest.approx(1 / 7, abs=0.02)
    assert (children - first)[on_the_line].var() == pytest.approx(2 / 4, rel=0.2)
    assert (children == first)[~on_the_line].mean() == pytest.approx(0.75**2, abs=0.01)


@pytest.mark.parametrize("cross", [operators.blend, operators.simulated_binary])
def test_choices_are_exchanged_and_never_averaged(rng, cross):
    space = {"kind": so.Choice(range(9)), "x": (0, 1)}
    first, second = cross([[0, 0.2]] * 200, [[8, 0.4]] * 200, space, rng)
    assert set(zip(first[:, 0], second[:, 0], strict=True)) == {(0, 8), (8, 0)}


def ordered(own, other, begin, end):
    rest = [item for item in other[end:] + other[:end] if item not in own[begin:end]]
    return rest[len(own) - end :] + own[begin:end] + rest[: len(own) - end]


def mapped(own, other, begin, end):
    mapping = dict(zip(other[begin:end], own[begin:end], strict=True))

    def replaced(item):
        return replaced(mapping[item]) if item in mapping else item

    return [*map(replaced, own[:begin]), *other[begin:end], *map(replaced, own[end:])]


@pytest.mark.parametrize(
    ("cross", "by_the_book"), [(operators.order, ordered), (operators.partially_mapped, mapped)]
)
@given(st.permutations(range(6)), st.permutations(range(6)))
def test_permutation_crossovers_give_exactly_the_textbook_children(cross, by_the_book, one, other):
    children = cross([one] * 400, [other] * 400, so.Permutation(6), np.random.default_rng(0))
    cuts = [(begin, end) for end in range(7) for begin in range(end)]
    expected = {(*by_the_book(one, other, *cut), *by_the_book(other, one, *cut)) for cut in cuts}
    assert set(map(tuple, np.hstack(children))) == expected


@pytest.mark.parametrize("rate", [0, 1e-310, 0.02, 0.3, 1])
def test_genes_mutate_at_the_rate_and_at_least_once(rng, rate):
    flipped = operators.bit_flip(np.zeros((20_000, 10)), rate, so.Bits(10), rng)
    chances = stats.binom.pmf(np.arange(11), 10, round(rate, 9))
    chances[:2] = 0, chances[:2].sum()
    counts = np.bincount(flipped.sum(axis=1), minlength=11)
    np.testing.assert_allclose(counts / 20_000, chances, atol=0.012)
    assert counts[0] == 0
    assert stats.chisquare(flipped.sum(axis=0)).pvalue > 1e-3


def test_reset_is_uniform_ends_included(rng):
    genes = operators.reset(np.ones((6000, 2)), 1, [so.Integer(1, 4), (0, 2)], rng)
    np.testing.assert_allclose(np.bincount(genes[:, 0].astype(int))[1:], [1500] * 4, rtol=0.08)
    assert stats.kstest(genes[:, 1], stats.uniform(0, 2).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("mutate", "cdf"),
    [
        (partial(operators.gaussian, sigma=0.01), stats.norm(0, 0.01).cdf),
        (operators.polynomial, lambda d: np.where(d < 0, (1 + d) ** 21, 2 - (1 - d) ** 21) / 2),
    ],
)
def test_steps_have_their_distribution(rng, mutate, cdf):
    steps = mutate(np.zeros((5000, 1)), 1, WIDE, rng).ravel() / 2000
    assert stats.kstest(steps, cdf).pvalue > 1e-3


@pytest.mark.parametrize("mutate", [operators.gaussian, operators.polynomial])
def test_a_step_moves_an_integer_and_changes_a_choice(rng, mutate):
    space = {"n": so.Integer(0, 4), "kind": so.Choice([*"abcd"])}
    genes = mutate([[2, 0]] * 3000, 1, space, rng)
    assert 2 not in genes[:, 0]
    np.testing.assert_allclose(np.bincount(genes[:, 1].astype(int)), [0, *[1000] * 3], rtol=0.1)


@pytest.mark.parametrize("name", ["swap", "inversion"])
def test_permutation_mutations_make_every_move_and_no_other(rng, name):
    expected = set()
    for left, right in zip(*np.triu_indices(6, 1), strict=True):
        order, places = np.arange(6), [left, right] if name == "swap" else range(left, right + 1)
        order[places] = places[::-1]
        expected.add(tuple(order))
    mutants = getattr(operators, name)([range(6)] * 500, 0, so.Permutation(6), rng)
    assert set(map(tuple, mutants)) == expected


def test_long_permutations_do_not_overflow_their_type(rng):
    for space in so.Permutation(2**16), so.Permutation(2**16 + 1):
        for children in operators.order(space.sample(rng, 1), space.sample(rng, 1), space, rng):
            assert (np.sort(children) == np.arange(space.size)).all()


def test_a_direct_call_checks_its_input(rng):
    with pytest.raises(ValueError, match="must be permutations"):
        operators.order([[0, 1, 99]], [[0, 1, 2]], so.Permutation(3), rng)
    with pytest.raises(ValueError, match=r"second parents must have shape \(2, 3\)"):
        operators.uniform(np.zeros((2, 3)), np.zeros((1, 3)), so.Bits(3), rng)
    with pytest.raises(ValueError, match="swap does not fit bits"):
        operators.swap(np.zeros((2, 3)), 0.1, so.Bits(3), rng)
    with pytest.raises(ValueError, match="one number for each member"):
        operators.tournament([], 2, rng)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"selection": partial(so.operators.tournament, 5)}, "options of tournament by name"),
        ({"mutation": lambda genes, rng: genes}, "must take .'genes', 'rate', 'space', 'rng'"),
    ],
)
def test_operators_that_cannot_be_called_are_refused_when_the_stream_is_built(options, message):
    with pytest.raises(TypeError, match=message):
        so.genetic_algorithm(sum, [(0, 1)], **options)


def test_an_option_may_be_given_by_position():
    assert set(so.operators.tournament([2, 1, 3], 20, np.random.default_rng(0), 99)) == {1}

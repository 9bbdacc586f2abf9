"""Published test problems in several unknowns."""

import re

import numpy as np
from numpy import cos, exp, pi, sin

# NIST's Statistical Reference Datasets for nonlinear regression, which are in the public domain.


def _peaks(x, a, b, c, d, e, f, g, h):
    return a * exp(-b * x) + c * exp(-((x - d) ** 2) / e**2) + f * exp(-((x - g) ** 2) / h**2)


def _cubics(x, a, b, c, d, e, f, g):
    return (a + b * x + c * x**2 + d * x**3) / (1 + e * x + f * x**2 + g * x**3)


def _waves(x, level, a, b, p, c, d, q, e, f):
    waves = [(12, a, b), (p, c, d), (q, e, f)]
    return level + sum(u * cos(2 * pi * x / t) + v * sin(2 * pi * x / t) for t, u, v in waves)


MODELS = {
    "Bennett5": lambda x, a, b, c: a * (b + x) ** (-1 / c),
    "BoxBOD Misra1a": lambda x, a, b: a * (1 - exp(-b * x)),
    "Chwirut1 Chwirut2": lambda x, a, b, c: exp(-a * x) / (b + c * x),
    "DanWood": lambda x, a, b: a * x**b,
    "ENSO": _waves,
    "Eckerle4": lambda x, a, b, c: a / b * exp(-0.5 * ((x - c) / b) ** 2),
    "Gauss1 Gauss2 Gauss3": _peaks,
    "Hahn1 Thurber": _cubics,
    "Kirby2": lambda x, a, b, c, d, e: _cubics(x, a, b, c, 0, d, e, 0),
    "Lanczos1 Lanczos2 Lanczos3": lambda x, a, b, c, d, e, f: (
        a * exp(-b * x) + c * exp(-d * x) + e * exp(-f * x)
    ),
    "MGH09": lambda x, a, b, c, d: a * (x**2 + x * b) / (x**2 + x * c + d),
    "MGH10": lambda x, a, b, c: a * exp(b / (x + c)),
    "MGH17": lambda x, a, b, c, d, e: a + b * exp(-x * d) + c * exp(-x * e),
    "Misra1b": lambda x, a, b: a * (1 - (1 + b * x / 2) ** -2),
    "Misra1c": lambda x, a, b: a * (1 - (1 + 2 * b * x) ** -0.5),
    "Misra1d": lambda x, a, b: a * b * x / (1 + b * x),
    "Nelson": lambda x, a, b, c: a - b * x[0] * exp(-c * x[1]),
    "Rat42": lambda x, a, b, c: a / (1 + exp(b - c * x)),
    "Rat43": lambda x, a, b, c, d: a / (1 + exp(b - c * x)) ** (1 / d),
    "Roszman1": lambda x, a, b, c, d: a - b * x - np.arctan(c / (x - d)) / pi,
}


def nist(path):
    """The residuals, the two starts, and the certified values and standard errors in a file."""
    text = path.read_text()
    table = np.loadtxt(re.findall(r"^ *b\d+ =(.*)$", text, re.MULTILINE)).T
    y, *x = np.loadtxt(text.split("Data:")[-1].splitlines()[1:]).T
    x, y = (x, np.log(y)) if path.stem == "Nelson" else (x[0], y)
    (model,) = (model for names, model in MODELS.items() if path.stem in names.split())
    return (lambda b: model(x, *b) - y), table[:2], table[2], table[3]


# Moré, Garbow and Hillstrom (1981), "Testing unconstrained optimization software": the systems.


def rosenbrock(x):
    return np.array([1 - x[0], 10 * (x[1] - x[0] ** 2)])


def powell_singular(x):
    a, b, c, d = x
    return np.array([a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2])


def powell_badly_scaled(x):
    return np.array([1e4 * x[0] * x[1] - 1, exp(-x[0]) + exp(-x[1]) - 1.0001])


def wood(x):
    a, b, c, d = x
    u, v = b - a * a, d - c * c
    return np.array([
        -200 * a * u - (1 - a), 200 * u + 20.2 * (b - 1) + 19.8 * (d - 1),
        -180 * c * v - (1 - c), 180 * v + 20.2 * (d - 1) + 19.8 * (b - 1),
    ])  # fmt: skip


def helical_valley(x):
    turn = np.arctan(x[1] / x[0]) / (2 * pi) + 0.5 * (x[0] < 0)
    return np.array([10 * (x[2] - 10 * turn), 10 * (np.hypot(x[0], x[1]) - 1), x[2]])


def watson(x):
    t, j = np.arange(1, 30)[:, None] / 29, np.arange(len(x))
    powers, slopes = t**j, j * t ** (j - 1.0)
    gradient = (slopes @ x - (powers @ x) ** 2 - 1) @ (slopes - 2 * (powers @ x)[:, None] * powers)
    last = x[1] - x[0] ** 2 - 1
    gradient[:2] += x[0] * (1 - 2 * last), last
    return gradient


def chebyquad(x):
    means = np.polynomial.chebyshev.chebvander(2 * x - 1, len(x)).mean(axis=0)[1:]
    return means + [0 if i % 2 else 1 / (i * i - 1) for i in range(1, len(x) + 1)]


def brown_almost_linear(x):
    return np.append(x[:-1] + x.sum() - len(x) - 1, x.prod() - 1)


def _grid(n):
    return np.arange(1, n + 1) / (n + 1)


def boundary_value(x):
    t, padded = _grid(len(x)), np.pad(x, 1)
    return 2 * x - padded[:-2] - padded[2:] + t[0] ** 2 * (x + t + 1) ** 3 / 2


def integral_equation(x):
    t = _grid(len(x))
    kernel = np.minimum.outer(t, t) * (1 - np.maximum.outer(t, t))
    return x + t[0] / 2 * kernel @ (x + t + 1) ** 3


def trigonometric(x):
    return len(x) - cos(x).sum() + np.arange(1, len(x) + 1) * (1 - cos(x)) - sin(x)


def variably_dimensioned(x):
    j = np.arange(1, len(x) + 1)
    total = j @ (x - 1)
    return x - 1 + j * total * (1 + 2 * total**2)


def broyden_tridiagonal(x):
    padded = np.pad(x, 1)
    return (3 - 2 * x) * x - padded[:-2] - 2 * padded[2:] + 1


def broyden_banded(x):
    band = np.tri(len(x), k=1) - np.tri(len(x), k=-6) - np.eye(len(x))
    return x * (2 + 5 * x * x) + 1 - band @ (x * (1 + x))


_STARTS = [
    (rosenbrock, [-1.2, 1]),
    (powell_singular, [3, -1, 0, 1]),
    (powell_badly_scaled, [0, 1]),
    (wood, [-3, -1, -3, -1]),
    (helical_valley, [-1, 0, 0]),
    *((watson, np.zeros(n)) for n in (6, 9)),
    *((chebyquad, _grid(n)) for n in (5, 6, 7, 9)),
    *((brown_almost_linear, np.full(n, 0.5)) for n in (10, 30, 40)),
    (boundary_value, _grid(10) * (_grid(10) - 1)),
    *((integral_equation, _grid(n) * (_grid(n) - 1)) for n in (1, 10)),
    (trigonometric, np.full(10, 0.1)),
    (variably_dimensioned, 1 - np.arange(1, 11) / 10),
    (broyden_tridiagonal, np.full(10, -1)),
    (broyden_banded, np.full(10, -1)),
]

SYSTEMS = {
    f"{f.__name__} {len(x0)} x{factor}": (
        f,
        factor * np.array(x0, float) + (0 if np.any(x0) or factor == 1 else factor),
    )
    for f, x0 in _STARTS
    for factor in (1, 10, 100)
}


def mixed_units(seed, count):
    """Random systems, each with its start and a version whose residuals are of order 1."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        n = rng.integers(2, 9)
        (a, b, c), root = rng.normal(size=(3, n, n)), rng.normal(size=n)
        rows, columns = 10 ** rng.uniform(-6, 6, n), 10 ** rng.uniform(-3, 3, n)

        def terms(x, a=a, b=b, c=c):
            return a @ x + 0.5 * np.tanh(b @ x) + 0.1 * (c @ x) * x

        def plain(x, terms=terms, root=root, columns=columns):
            return terms(x / columns) - terms(root)

        x0 = columns * (root + rng.normal(size=n))
        yield (lambda x, plain=plain, rows=rows: rows * plain(x)), x0, plain


def contractions():
    """Slow maps by name, each with its start."""
    rng, mu = np.random.default_rng(0), (np.arange(100) + 0.5) / 100
    kernel = mu[:, None] / (mu[:, None] + mu) / 200
    moves, reward = rng.dirichlet(np.full(50, 0.1), (4, 50)), rng.uniform(size=(4, 50))
    links = 0.9 * np.eye(60) + 0.1 * rng.dirichlet(np.full(60, 0.05), 60)
    counts, deaths = np.array([162, 267, 271, 185, 111, 61, 27, 8, 3, 1]), np.arange(10)

    def poisson_mixture(p):
        one, two = p[0] * exp(-p[1]) * p[1] ** deaths, (1 - p[0]) * exp(-p[2]) * p[2] ** deaths
        a, b = counts * one / (one + two), counts * two / (one + two)
        return np.array([a.sum() / counts.sum(), a @ deaths / a.sum(), b @ deaths / b.sum()])

    def bratu(u):
        padded = np.pad(u, 1)
        return 0.25 * (padded[:-2] + padded[2:] + exp(u) / 21**2) + 0.5 * u

    return {
        "Kepler's equation": (lambda x: 0.001 + 0.999 * sin(x), np.ones(1)),
        "Chandrasekhar's H-equation": (lambda h: 1 / (1 - 0.9999 * kernel @ h), np.ones(100)),
        "value iteration": (lambda v: (reward + 0.99 * moves @ v).max(axis=0), np.zeros(50)),
        "PageRank": (lambda p: 0.995 * p @ links + 0.005 / 60, np.full(60, 1 / 60)),
        "EM for two Poissons": (poisson_mixture, np.array([0.3, 1, 2.5])),
        "Jacobi on Bratu's problem": (bratu, np.zeros(20)),
    }

"""`minimize` on a few dozen trials of scikit-learn models, against Optuna and random search.

Regret is the best loss found less the least that any run has seen. It is given as a share of
random search's mean regret at 40 trials. Defaults were chosen on the `TUNED_ON` tasks only.
"""

import time
import warnings

import numpy as np
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import SGDClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeRegressor

import streamopt as so
from tests.benchmarks.harness import duration, main

TRIALS, SEEDS, RANDOM_TRIALS = 40, range(100, 110), 800


def task(model, data, train, **space):
    """The error rate or squared error of `model(**candidate)` on the rows after `train`."""
    rows = np.random.default_rng(0).permutation(len(data[1]))[:1000]
    x, y = scale(data[0][rows]), data[1][rows]
    y = scale(y) if y.dtype.kind == "f" else y

    def loss(candidate):
        with warnings.catch_warnings(action="ignore"):
            predicted = model(**candidate).fit(x[:train], y[:train]).predict(x[train:])
        errors = (predicted - y[train:]) ** 2 if y.dtype.kind == "f" else predicted != y[train:]
        return float(errors.mean())

    return loss, space


def seeded(model, **fixed):
    return lambda **candidate: model(random_state=0, **fixed, **candidate)


def neighbours(components, whiten, **options):
    reduction = PCA(components, whiten=whiten, random_state=0)
    return make_pipeline(reduction, KNeighborsClassifier(algorithm="brute", **options))


def network(width, **options):
    return MLPClassifier((width,), max_iter=8, random_state=0, **options)


def log(low, high):
    return so.Real(low, high, log=True)


DIGITS = datasets.load_digits(return_X_y=True)
FRIEDMAN = datasets.make_friedman1(1000, noise=1.0, random_state=0)
CLUSTERS = datasets.make_classification(1000, 20, n_informative=6, n_classes=3, random_state=0)

TUNED_ON = {
    "support vectors": task(
        SVC, CLUSTERS, 250, C=log(1e-3, 1e3), gamma=log(1e-5, 10), coef0=so.Real(-1, 1),
        kernel=so.Choice(["rbf", "poly", "sigmoid"]), degree=so.Integer(2, 5),
    ),
    "tree": task(
        seeded(DecisionTreeRegressor), FRIEDMAN, 500, max_depth=so.Integer(1, 20),
        min_samples_leaf=so.Integer(1, 60), max_features=so.Real(0.1, 1), ccp_alpha=log(1e-6, 0.1),
        splitter=so.Choice(["best", "random"]),
    ),
    "boosting": task(
        seeded(HistGradientBoostingRegressor, max_iter=12, max_bins=32), FRIEDMAN, 300,
        learning_rate=log(0.01, 1), max_leaf_nodes=so.Integer(2, 24),
        min_samples_leaf=so.Integer(2, 60), l2_regularization=log(1e-4, 100),
        max_features=so.Real(0.1, 1),
    ),
    "linear": task(
        seeded(SGDClassifier, penalty="elasticnet", max_iter=5), DIGITS, 300, alpha=log(1e-7, 1),
        l1_ratio=so.Real(0, 1), eta0=log(1e-5, 10), power_t=so.Real(0.1, 0.9),
        loss=so.Choice(["hinge", "log_loss", "modified_huber"]),
        learning_rate=so.Choice(["constant", "invscaling", "optimal"]),
    ),
}  # fmt: skip

HELD_OUT = {
    "support vector regression": task(
        SVR, FRIEDMAN, 150, C=log(1e-2, 1e3), gamma=log(1e-4, 10), epsilon=log(1e-3, 1)
    ),
    "neighbours": task(
        neighbours, DIGITS, 500, components=so.Integer(2, 60), whiten=so.Choice([False, True]),
        n_neighbors=so.Integer(1, 50), weights=so.Choice(["uniform", "distance"]),
        p=so.Choice([1, 2]),
    ),
    "forest": task(
        seeded(RandomForestClassifier, n_estimators=8), CLUSTERS, 300, max_depth=so.Integer(1, 20),
        max_features=so.Real(0.05, 1), min_samples_leaf=so.Integer(1, 30),
        max_samples=so.Real(0.1, 1), criterion=so.Choice(["gini", "entropy"]),
    ),
    "network": task(
        network, DIGITS, 300, width=so.Integer(4, 100), alpha=log(1e-6, 10),
        learning_rate_init=log(1e-5, 1), batch_size=so.Integer(32, 256),
        activation=so.Choice(["relu", "tanh", "logistic"]), beta_1=so.Real(0.5, 0.99),
    ),
}  # fmt: skip


def ours(loss, space, trials, seed):
    so.minimize(loss, space, budget=trials, seed=seed)


def at_random(loss, space, trials, seed):
    box = so.Problem(None, space).space
    for candidate in box.decode(box.sample(np.random.default_rng(seed), trials)):
        loss(candidate)


def with_optuna(sampler, **settings):
    def suggested(trial, name, each):
        if isinstance(each, so.Choice):
            return trial.suggest_categorical(name, each.options)
        if isinstance(each, so.Integer):
            return trial.suggest_int(name, each.low, each.high)
        return trial.suggest_float(name, each.low, each.high, log=each.log)

    def run(loss, space, trials, seed):
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            chosen = getattr(optuna.samplers, sampler)(seed=seed, **settings)
            optuna.create_study(sampler=chosen).optimize(
                lambda t: loss({name: suggested(t, name, d) for name, d in space.items()}), trials
            )

    return run


TPE, GP = with_optuna("TPESampler", multivariate=True), with_optuna("GPSampler")


def losses(optimiser, loss, space, trials, seeds):
    """A row of losses for each seed, and the optimiser's own processor time for each trial."""
    values, inside = [], []

    def recorded(candidate):
        began = time.process_time()
        values.append(loss(candidate))
        inside.append(time.process_time() - began)
        return values[-1]

    began = time.process_time()
    for seed in seeds:
        optimiser(recorded, space, trials, seed)
    own = time.process_time() - began - sum(inside)
    return np.reshape(values, (-1, trials)), own / len(values)


def shares(runs, random):
    """The mean regret of each of `runs`, over that of random search."""
    least = min(each.min() for each in [*runs.values(), random])
    resampled = np.random.default_rng(0).choice(random.ravel(), (10_000, TRIALS))
    usual = resampled.min(axis=1).mean() - least
    return {name: (each.min(axis=1).mean() - least) / usual for name, each in runs.items()}


def report(tasks):
    table, times = [], []
    for name, (loss, space) in tasks.items():
        for warmed in (ours, GP):
            warmed(loss, space, 15, 0)
        sides = {"streamopt": (ours, TRIALS), "GP": (GP, TRIALS), "TPE at 80": (TPE, 2 * TRIALS)}
        found = {side: losses(run, loss, space, n, SEEDS) for side, (run, n) in sides.items()}
        runs = {side: values for side, (values, _) in found.items()}
        runs["TPE"] = runs["TPE at 80"][:, :TRIALS]
        row = shares(runs, losses(at_random, loss, space, RANDOM_TRIALS, [0])[0])
        print(f"{name:<28}", *(f"{side} {share:.2f}" for side, share in row.items()), flush=True)
        table.append(list(row.values()))
        times.append([own for _, own in found.values()])
    print("mean", *(f"{k} {v:.2f}" for k, v in zip(row, np.mean(table, axis=0), strict=True)))
    own = zip(sides, np.mean(times, axis=0), strict=True)
    print("own time for each trial:", *(f"{side} {duration(each)}" for side, each in own))


def tuned_on(options):
    report(TUNED_ON)


def held_out(options):
    report(HELD_OUT)


if __name__ == "__main__":
    main(tuned_on, held_out)

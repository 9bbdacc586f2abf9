"""Small problems and independent energies that the annealing tests share."""

import itertools

import numpy as np

import streamopt as so


def attacking_pairs(rows):
    pairs = itertools.combinations(enumerate(rows), 2)
    return sum(a == b or abs(a - b) == j - i for (i, a), (j, b) in pairs)


def tour_length(points, order):
    return np.linalg.norm(points[order] - points[np.roll(order, 1)], axis=1).sum()


def unsortedness(items):
    return sum(abs(item - place) for place, item in enumerate(items))


def propose_swap(items, rng):
    return rng.integers(len(items)), rng.integers(0, len(items))


def swap_delta(items, move):
    i, j = move
    return abs(items[i] - j) + abs(items[j] - i) - abs(items[i] - i) - abs(items[j] - j)


def apply_swap(items, move):
    i, j = move
    items[i], items[j] = items[j], items[i]


def sorting_moves(scale=1, **changes):
    """Sort 0 ... 19 by swaps."""
    parts = {
        "start": list(range(19, -1, -1)),
        "energy": lambda items: scale * unsortedness(items),
        "propose": propose_swap,
        "delta": lambda items, move: scale * swap_delta(items, move),
        "apply": apply_swap,
    }
    return so.Moves(**parts | changes)


def take(stream, steps):
    return list(itertools.islice(stream, steps + 1))

"""An exam timetable from your own state and moves, with no schedule to tune.

No student may sit two exams at once, and few should sit two in a row.
"""

import itertools
from collections import Counter

import numpy as np

import streamopt as so

SLOTS = 9
PENALTIES = {0: 1000, 1: 1}
"""What one student adds for two exams that are this many slots apart."""


def enrolments(exams=36, students=70):
    rng = np.random.default_rng(0)
    names = [f"exam {number}" for number in range(exams)]
    return [rng.choice(names, 3, replace=False).tolist() for _ in range(students)]


def gaps(slots, students):
    pairs = (pair for exams in students for pair in itertools.combinations(exams, 2))
    return Counter(abs(slots[a] - slots[b]) for a, b in pairs)


def timetabling(students):
    exams = sorted(set().union(*students))
    rivals = {exam: [] for exam in exams}
    for taken in students:
        for exam, other in itertools.permutations(taken, 2):
            rivals[exam].append(other)

    def energy(slots):
        return sum(PENALTIES.get(gap, 0) * count for gap, count in gaps(slots, students).items())

    def cost(slots, exam, slot):
        return sum(PENALTIES.get(abs(slot - slots[other]), 0) for other in rivals[exam])

    def propose(slots, rng):
        return exams[rng.integers(len(exams))], rng.integers(SLOTS)

    def delta(slots, move):
        exam, slot = move
        return cost(slots, exam, slot) - cost(slots, exam, slots[exam])

    def apply(slots, move):
        exam, slot = move
        slots[exam] = slot

    start = dict.fromkeys(exams, 0)
    return so.Moves(start=start, energy=energy, propose=propose, delta=delta, apply=apply)


if __name__ == "__main__":
    students = enrolments()
    stream = so.simulated_annealing(timetabling(students), seed=1)
    slots = so.solve(stream, so.max_evaluations(100_000)).best
    for slot in range(SLOTS):
        print(f"slot {slot}:", ", ".join(exam for exam in slots if slots[exam] == slot))
    counts = gaps(slots, students)
    print(f"{counts[0]} clashes, {counts[1]} exams in a row")

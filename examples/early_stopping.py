"""Stop a mixture with too many components when its likelihood on held-out rows stops rising."""

import streamopt as so

TRUTH = so.Mixture([0.5, 0.5], [[0, 0], [3, 3]], [1.0, 1.0])
TRAINING, HELD_OUT = TRUTH.sample(400, seed=1)[0], TRUTH.sample(2000, seed=2)[0]


def held_out_score(snapshot):
    return snapshot.best.score_samples(HELD_OUT).mean()


def stopped_early():
    return so.pipe(
        so.gaussian_mixture(TRAINING, 8, seed=1),
        so.watch(held_out_score),
        so.until(so.stalled(10)),
        so.last,
    )


def run_to_the_end():
    return so.pipe(so.gaussian_mixture(TRAINING, 8, seed=1), so.until(), so.last)


if __name__ == "__main__":
    kept, final = stopped_early().memory["watch"], run_to_the_end()
    print(f"stopped early: {kept.score:.3f} a row, from iteration {kept.iteration}")
    print(f"run to the end: {held_out_score(final):.3f} a row, at iteration {final.iteration}")

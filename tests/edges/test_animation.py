import gc
import weakref

import pytest
from matplotlib.animation import AbstractMovieWriter
from PIL import Image

import streamopt as so
from streamopt import plot
from tests.toys import scripted


class Inspector(AbstractMovieWriter):
    """A writer that calls `look` on each frame."""

    def __init__(self, look):
        super().__init__()
        self.grab_frame = lambda **options: look()

    def setup(self, fig, outfile, dpi=None):
        super().setup(fig, outfile, dpi)

    def grab_frame(self): ...

    def finish(self): ...


def dot(snapshot, ax):
    ax.plot(snapshot.iteration, snapshot.best_value, "o", label="dot")


def test_an_infinite_stream_takes_a_step_for_each_frame_and_keeps_none(ax):
    stream, held = scripted([5, 4, 3]), []
    film = plot.animate(stream, lambda s, ax: held.append(weakref.ref(s)) or dot(s, ax), ax)
    ax.figure.canvas.callbacks.process("draw_event", None)  # A window opens, and starts the timer.
    assert stream.latest is None
    for _ in range(6):
        film.event_source._on_timer()
    gc.collect()
    assert stream.latest.iteration == 5
    assert [ref() is not None for ref in held[1:]] == [False] * 4 + [True]
    assert [line.get_xydata().tolist() for line in ax.lines] == [[[5, 3]]]
    with pytest.raises(ValueError, match="never ends"):
        film.save("endless.gif")


@pytest.mark.parametrize("clears", [False, True])
def test_each_frame_replaces_the_last_over_the_backdrop(ax, clears, tmp_path):
    def draw(snapshot, ax):
        if clears:
            ax.clear()
        dot(snapshot, ax)
        ax.bar([0, 1], [1, 2])
        ax.legend()
        ax.twinx()

    def look():
        counts.append([len(each) for each in (ax.lines, ax.patches, ax.containers, ax.figure.axes)])

    ax.axhline(0)
    counts, run = [], so.until(so.max_iterations(3))(scripted([5, 4, 3]))
    plot.animate(run, draw, ax).save(tmp_path / "unused", writer=Inspector(look))
    assert counts == [[2 - clears, 2, 1, 2]] * 4


def test_a_pipeline_saves_as_a_gif(ax, tmp_path):
    stream = so.cma_es(lambda x: x @ x, [(-5, 5)] * 2, seed=1)
    run = so.pipe(stream, so.until(so.max_iterations(4)), so.every(2))
    plot.animate(run, plot.population, ax).save(tmp_path / "run.gif", writer="pillow", dpi=30)
    with Image.open(tmp_path / "run.gif") as film:
        assert film.n_frames == 3
    assert ax.get_title().startswith("iteration 4, best ")

"""Any stream as a film: one snapshot is computed for each frame, and no frame is kept."""

from collections.abc import Callable, Iterable
from typing import Any

from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.container import Container

from streamopt.core.snapshot import Snapshot
from streamopt.core.stream import Stream
from streamopt.plot.canvas import axes, refusal
from streamopt.support import checks
from streamopt.support.values import brief


def animate(
    snapshots: Iterable[Snapshot],
    draw: Callable[..., object],
    ax: Axes | None = None,
    *,
    interval: float = 100,
) -> FuncAnimation:
    """A matplotlib animation. Keep a reference to it, then show it or `save` it.

    What `ax` holds already, such as `contours`, stays behind every frame.

    Args:
        snapshots: A stream or a pipeline. It may be infinite, unless it is to be saved.
        draw: Called as `draw(snapshot, ax=ax)`, like the plots of one snapshot.
        ax: Where to draw.
        interval: Milliseconds from one frame to the next.

    Returns:
        The animation, which has computed no snapshot yet.
    """
    if not isinstance(snapshots, Iterable):
        raise refusal("animate", "a stream or a pipeline", snapshots)
    checks.function("draw", draw)
    interval = checks.positive("interval", interval)
    ax = axes(ax)
    added: list[Any] = []

    def parts() -> list[Any]:
        drawn = [*ax.lines, *ax.collections, *ax.patches, *ax.texts, *ax.images, *ax.artists]
        return [*ax.containers, *drawn, *filter(None, [ax.get_legend()]), *ax.figure.axes]

    def frame(snapshot: Snapshot) -> tuple[()]:
        # A container, such as that of a bar chart, comes first and takes its artists with it.
        for part in added:
            if isinstance(part, Container) or part.axes is not None:
                part.remove()
        backdrop = parts()
        kept = set(map(id, backdrop))
        ax.set_prop_cycle(None)
        ax.set_title(f"iteration {snapshot.iteration}, best {brief(snapshot.best_value, 30)}")
        draw(snapshot, ax=ax)
        added[:] = [part for part in parts() if id(part) not in kept]
        return ()

    return _Film(ax, frame, snapshots, interval)


class _Film(FuncAnimation):
    def __init__(self, ax: Any, frame: Any, snapshots: Iterable[Snapshot], interval: float) -> None:
        self._endless = isinstance(snapshots, Stream)
        # Each of these defaults would keep frames, or spend a snapshot on drawing nothing.
        lazily: Any = {"init_func": tuple, "repeat": False, "cache_frame_data": False}
        super().__init__(ax.figure, frame, snapshots, interval=interval, **lazily)

    def save(self, *args: Any, **options: Any) -> None:
        if self._endless:
            raise ValueError("a Stream never ends: to save it, put so.until(...) before animate")
        super().save(*args, **options)

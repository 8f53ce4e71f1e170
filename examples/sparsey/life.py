"""The input views and the network shared by the studies of lifelong learning."""

import numpy as np
from views import CLIP_SHAPE, list_videos

import cortex
from cortex import sparsey
from cortex.encoders.edges import Edges
from cortex.inputs.video import Video
from cortex.inputs.wander import wander

DATA_HELP = "a directory of two or more videos; the shortest is never shown while learning"
SHAPE, EPISODE_STEPS = (64, 64), 32
GRIDS, FIELDS = (8, 6, 4, 3, 2, 1), (8, 3, 3, 2, 2, 2)
LEVELS = [f"L{depth}" for depth in range(1, 7)]
# Enough capacity at the top for one code from every episode of a million views.
LARGE_TOP = {"L5": {"k": 128, "stored_codes": 4096}, "L6": {"k": 2048, "stored_codes": None}}
NO_FREEZING = {"freeze_at": None, "stored_codes": None}
CANNY = Edges()


class ViewSource:
    """Edge-filtered moving views of some clips, and of one held-out clip."""

    def __init__(self, directory):
        videos = [Video(path) for path in list_videos(directory)]
        if len(videos) < 2:
            raise SystemExit(f"--data must be {DATA_HELP}")
        videos.sort(key=lambda video: video.length)
        self.unseen, *self.seen = (np.array(list(video.read(CLIP_SHAPE))) for video in videos)
        print(f"{sum(map(len, self.seen)):,} source frames, and {len(self.unseen):,} held out")

    def open_stream(self, seed, unseen=False, encoder=CANNY):
        """Return a function of `count` that returns the next views, in whole episodes."""
        clips = [self.unseen] if unseen else self.seen
        episodes = wander(clips, SHAPE, EPISODE_STEPS, seed)

        def take_views(count):
            episode_count = count // EPISODE_STEPS
            return np.array(
                [encoder(view) for _ in range(episode_count) for view in next(episodes)]
            )

        return take_views


def list_episode_starts(views):
    return np.arange(0, len(views), EPISODE_STEPS)


def split_into_intervals(first_length, view_count, max_length=4096):
    """Yield (length, is_report_due) for intervals that add up to `view_count`, in whole episodes.

    A report is due at the end, and wherever the total is `first_length` times a power of two.
    """
    end = view_count // EPISODE_STEPS * EPISODE_STEPS
    age = 0
    while age < end:
        length = min(max(age, first_length), max_length, end - age)
        age += length
        has_doubled = age % first_length == 0 and (age // first_length).bit_count() == 1
        yield length, has_doubled or age == end


def build_network(seed, by_level=None, **params):
    """Return levels of 64, 36, 16, 9, 4 and 1 macs, covering 8, 24, 40, 48, 56 and 64 pixels."""
    levels = []
    for index, name in enumerate(LEVELS):
        defaults = {"k": 32, "freeze_at": 0.2, "stored_codes": 1024, "persistence": 2**index}
        defaults["min_active"] = 1 if index else 4
        model = sparsey.Sparsey(**defaults | (by_level or {}).get(name, {}) | params)
        levels.append(cortex.Level(name, model, (GRIDS[index],) * 2, field=(FIELDS[index],) * 2))
    return cortex.Network(cortex.Input("pixels", SHAPE), levels, seed)

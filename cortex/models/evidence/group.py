"""The evidence modules of one level on one shard."""

from enum import IntEnum
from typing import TYPE_CHECKING, Literal

import numpy as np

from cortex.errors import ConfigError, InputError
from cortex.kernels.evidence import CONSTANTS, EvidenceKernel
from cortex.models.evidence.state import create_state
from cortex.models.evidence.store import ModelStore
from cortex.models.voting import Voter
from cortex.protocol import Feed, PhasedGroup, Site, Source, Window

if TYPE_CHECKING:
    from cortex.models.evidence.params import Evidence


class Status(IntEnum):
    """The values of an evidence module's `status` port.

    Attributes
    ----------
    SEARCHING
        No hypothesis meets the match criterion yet.
    MATCHED
        The best hypothesis meets the match criterion.
    UNKNOWN
        There is no hypothesis, or the best one has negative evidence.
    LEARNING
        The module is collecting samples for a new model.
    """

    SEARCHING = CONSTANTS.SEARCHING
    MATCHED = CONSTANTS.MATCHED
    UNKNOWN = CONSTANTS.UNKNOWN
    LEARNING = CONSTANTS.LEARNING


def classify_source(source: Source) -> Literal["observations", "labels", "switch"]:
    """Return the purpose of a bottom-up source, which its port type determines."""
    port = source.ports.get("observation", source.port)
    width = CONSTANTS.OBSERVATION_WIDTH
    if (port.kind, port.width, port.dtype.name) == ("dense", width, "float32"):
        return "observations"
    if source.port.kind in ("indices", "bits") and source.port.width == source.fan_in == 1:
        return "labels" if source.port.kind == "indices" else "switch"
    raise ConfigError(
        f'"{source.name}" is neither observations (dense, width {width}), nor one '
        "label (indices) or one switch (bits) for each module"
    )


class EvidenceGroup(PhasedGroup):
    """Owns the state of some evidence modules, and the kernel that steps them."""

    def __init__(self, model: Evidence, site: Site) -> None:
        super().__init__(site)
        self.model = model
        feeds = {
            classify_source(feed.source): feed for feed in site.feeds if feed.source.role == "up"
        }
        self.observation_feed = feeds["observations"]
        self.label_feed: Feed | None = feeds.get("labels")
        self.switch_feed: Feed | None = feeds.get("switch")
        top_down_feeds = (feed for feed in site.feeds if feed.source.role == "down")
        self.top_down_feed = next(top_down_feeds, None)
        self.voter = Voter(model.voting, site, poses=True)
        self.state = create_state(len(site.modules)) | self.voter.state
        self.stores = [
            ModelStore(model, self.state, index, key)
            for index, key in enumerate(site.keys.tolist())
        ]

    def attach(self, window: Window) -> None:
        super().attach(window)
        self.voter.attach(window)
        for store in self.stores:
            store.refresh_indexes()
        self._kernel = EvidenceKernel(self, window)

    def begin(self, row: int, learn: bool) -> None:
        self._is_testing = self._has_test_label(row)
        learn = learn and not self._is_testing
        self._kernel.set_learning(learn)
        super().begin(row, learn)

    def _has_test_label(self, row: int) -> bool:
        feed = self.label_feed
        if self.model.test_label is None or feed is None:
            return False
        is_test = feed.data[feed.source.port_name][row, feed.table] == self.model.test_label
        if is_test.any() and not is_test.all():
            raise InputError(f"only some modules have the test_label {self.model.test_label}")
        return bool(is_test.all())

    def clear(self, row: int) -> None:
        self._kernel.end_episode()

    def sense(self, row: int, learn: bool) -> None:
        self._kernel.process_inputs(row, learn)

    def offer(self, row: int, learn: bool) -> None:
        self._kernel.send_votes(learn and not self._is_testing)

    def hear(self, row: int, learn: bool) -> None:
        self._kernel.apply_votes(row)

    def commit(self, row: int, learn: bool) -> None:
        learn = learn and not self._is_testing
        if learn:
            self.voter.update_links()
        self._kernel.commit_step(row, learn)

    def totals(self) -> dict[str, int]:
        status_counts = np.sum(self.state["counts"], axis=0).tolist()
        return {status.name: status_counts[status] for status in Status} | {
            "modules": len(self.stores),
            "models": sum(len(rows) for rows in self.state["models"]),
            "points": sum(len(points) for points in self.state["points"]),
        }

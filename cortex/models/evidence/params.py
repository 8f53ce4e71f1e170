"""The parameters and ports of an evidence module."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Annotated, Any, ClassVar, Literal, Self

from msgspec import Meta

from cortex.errors import ConfigError
from cortex.kernels.evidence import CANDIDATE_DTYPE, CONSTANTS, HYPOTHESIS_DTYPE
from cortex.models.evidence.group import EvidenceGroup, classify_source
from cortex.models.evidence.state import MAX_MODELS
from cortex.models.voting import Voting, ballot, read_ballot
from cortex.protocol import Model, NonNegativeInt, Port, PositiveInt, Site, Source, UnitInterval

OBSERVATION = Port("dense", CONSTANTS.OBSERVATION_WIDTH)  # location, frame by rows, curvature, hsv
_MAX_SENDERS = 2**24 // CONSTANTS.ID_COUNT - 1  # so that each (sender, id) is exact in float32
_MODEL_BYTES = 400_000  # of a typical model, with its index
# Version 0.1 stored every parameter but these. The values turn off what it did not have.
VERSION_1_VALUES = {
    "brightness_noise": 0.0,
    "cast_noise": 0.0,
    "exploration": 0.0,
    "hue_tolerance": 0.5,
    "match_fit": -5.0,
    "match_evidence": 0.0,
    "min_margin": 0.0,
    "search_interval": 1,
    "candidates": 0,
    "top_down_weight": 0.0,
}

Length = Annotated[float, Meta(ge=1e-6, le=10)]
PositiveFloat = Annotated[float, Meta(ge=1e-3, le=1e6)]
Nats = Annotated[float, Meta(ge=0, le=1e6)]


class Evidence(Model):
    """Learns objects as surface points, and recognises them and their poses.

    Lengths are in metres, and evidence is in nats. docs/evidence.md describes the algorithm.

    Parameters
    ----------
    resolution : float, default 0.005
        The size of the grid cells in which samples are averaged.
    location_noise : float, default 0.0025
        The expected standard deviation of a location.
    angle_noise : float, default 6.0
        The expected standard deviation of a normal, in degrees.
    colour_noise : float, default 0.11
        The expected standard deviation of hue, saturation and value.
    curvature_noise : float, default 0.15
        The expected standard deviation of k / (|k| + 40), for a curvature k in 1/m.
    stride : float, default 0.012
        The distance from recent samples at which a sample has full weight.
    decay : float, default 0.98
        The factor by which each sample multiplies the existing evidence.
    beam : float, default 24.0
        A hypothesis is pruned when its evidence is this far below the best.
    enough : float, default 25.0
        The evidence that a match requires.
    margin : float, default 22.0
        The lead over every other object that a match requires.
    pose_margin : float, default 6.0
        With a smaller lead over another rotation of the object, a match is symmetric.
    symmetry : float, default 30.0
        The additional evidence that a symmetric match requires.
    fit : float, default 0.5
        The mean score per sample, excluding votes, that a match requires; from -5 to 5.
    change : float, default 20.0
        The decrease in evidence that signals a change of object.
    patience : int, default 60
        The number of consecutive samples without a fit after which a new model starts.
    overlap : float, default 0.65
        The fraction of new samples that a model must explain to be extended with them.
    max_models : int, default 256
        The maximum number of models in a module; at most 2,048.
    goals : bool, default False
        Whether to compute the `goal` port.
    upward : {"surface", "pose"}, default "surface"
        The frame in the `observation` port: the sensed surface's, or the object's axes.
    vote_weight : float, default 0.8
        The weight of one sender's votes.
    voting : Voting, default Voting(forgetting=0.0005, fan=4)
        The parameters of the links between modules.
    brightness_noise : float, default 0.35
        The expected standard deviation of the light's gain, relative to the light in learning.
    cast_noise : float, default 0.16
        The same for each RGB channel's own gain. With both 0, the light is not estimated.
    exploration : float, default 0.6
        The fraction of the model's diagonal that a module's samples must span for a match.
    hue_tolerance : float, default 0.025
        The largest mean error of hue in a match, under the estimated light.
    match_fit : float, default 0.25
        The score per sample that counts as no evidence for a match; from -5 to 5.
    match_evidence : float, default 13.0
        The evidence beyond `match_fit` per sample, excluding votes, that a match requires.
    min_margin : float, default 0.0
        The floor of the required `margin`, which otherwise decreases with the sample count.
    search_interval : int, default 3
        The least number of samples from one search for new hypotheses to the next.
    candidates : int, default 8
        The number of models in the `candidates` port. With 0 there is no such port.
    top_down_weight : float, default 10.0
        The support for a model that a module above expects. With 0 there is no `parts` port.
    test_label : int, optional
        A label that turns learning off for its step. All modules must receive it together.
    """

    model_name: ClassVar[str] = "evidence"

    resolution: Length = 0.005
    location_noise: Length = 0.0025
    angle_noise: Annotated[float, Meta(ge=0.1, le=90)] = 6.0
    colour_noise: PositiveFloat = 0.11
    curvature_noise: PositiveFloat = 0.15
    stride: Length = 0.012
    decay: Annotated[float, Meta(ge=0.5, le=1)] = 0.98
    beam: PositiveFloat = 24.0
    enough: Nats = 25.0
    margin: Nats = 22.0
    pose_margin: Nats = 6.0
    symmetry: Nats = 30.0
    fit: Annotated[float, Meta(ge=-5, le=5)] = 0.5
    change: PositiveFloat = 20.0
    patience: PositiveInt = 60
    overlap: UnitInterval = 0.65
    max_models: Annotated[int, Meta(ge=1, le=MAX_MODELS)] = 256
    goals: bool = False
    upward: Literal["surface", "pose"] = "surface"
    vote_weight: Annotated[float, Meta(ge=0, le=100)] = 0.8
    voting: Voting = Voting(forgetting=0.0005, fan=4)
    brightness_noise: UnitInterval = 0.35
    cast_noise: UnitInterval = 0.16
    exploration: UnitInterval = 0.6
    hue_tolerance: UnitInterval = 0.025
    match_fit: Annotated[float, Meta(ge=-5, le=5)] = 0.25
    match_evidence: Nats = 13.0
    min_margin: Nats = 0.0
    search_interval: PositiveInt = 3
    candidates: Annotated[int, Meta(ge=0, le=CONSTANTS.MAX_HYPOTHESES)] = 8
    top_down_weight: Nats = 10.0
    test_label: NonNegativeInt | None = None

    @classmethod
    def from_table(cls, table: object) -> Self:
        """Build a model from a table. One that version 0.1 stored keeps that version's results."""
        version_1_keys = {field.name for field in fields(cls)} - {*VERSION_1_VALUES, "test_label"}
        if isinstance(table, dict) and table.keys() == version_1_keys:
            table = table | VERSION_1_VALUES
        return super().from_table(table)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(VERSION_1_VALUES | state)

    def get_kernel_params(self) -> dict[str, Any]:
        """Return the fields of the kernel's `Params` struct."""
        noise = {"location": self.location_noise, "angle": math.radians(self.angle_noise)}
        noise |= {"colour": self.colour_noise, "curvature": self.curvature_noise}
        noise["brightness_variance"] = self.brightness_noise * self.brightness_noise
        noise["cast_variance"] = self.cast_noise * self.cast_noise
        tracks_exploration = any(
            getattr(self, name) != VERSION_1_VALUES[name]
            for name in (
                "exploration",
                "hue_tolerance",
                "match_fit",
                "match_evidence",
                "candidates",
            )
        )
        return {**vars(self), "noise": noise, "tracks_exploration": tracks_exploration}

    def ports(self, up: Sequence[Source]) -> dict[str, Port]:
        purposes = [classify_source(source) for source in up]
        if purposes.count("observations") != 1 or len(set(purposes)) < len(purposes):
            raise ConfigError(
                "an evidence module reads one source of observations, and at most one of labels "
                f"and one switch; got {purposes}"
            )
        ports = {
            "object": Port("indices", 1, CONSTANTS.ID_COUNT),
            "guess": Port("dense", number="int32"),
            "label": Port("dense", number="int32"),
            "status": Port("dense", number="uint8"),
            "evidence": Port("dense"),
            "margin": Port("dense"),
            "pose": Port("dense", CONSTANTS.POSE_WIDTH),
            "symmetric": Port("bits"),
            "changed": Port("bits"),
            "goal": Port("dense", CONSTANTS.GOAL_WIDTH),
            "observation": OBSERVATION,
        }
        if self.candidates:
            ports["candidates"] = Port("dense", self.candidates * CANDIDATE_DTYPE.itemsize // 4)
        if self.top_down_weight and any(map(_is_evidence_level, up)):
            part_count = _MAX_SENDERS * CONSTANTS.ID_COUNT
            ports["parts"] = Port("indices", CONSTANTS.MAX_EXPECTED_PARTS, part_count)
        return ports

    def ballot(self, up: Sequence[Source]) -> dict[str, Port]:
        return ballot(CONSTANTS.BALLOT_SIZE, poses=True)

    def reads(self, source: Source) -> Sequence[str]:
        if source.role == "vote":
            return read_ballot(source)
        if source.role == "down" and "parts" in source.ports:
            return ["parts"]
        if source.role != "up":
            raise ConfigError(
                f'evidence modules take no {source.role} input from "{source.name}"; connect them '
                "with votes, or top-down from an evidence level whose top_down_weight is above 0"
            )
        if classify_source(source) == "observations" and _is_evidence_level(source):
            if source.fan_in > _MAX_SENDERS:
                raise ConfigError(
                    f"an evidence module reads at most {_MAX_SENDERS:,} modules below it, "
                    f"not {source.fan_in:,}"
                )
            return ["observation", "object"]
        return [source.port_name]

    def state_bytes(self, sources: Sequence[Source]) -> int:
        """Estimate the memory of a module that has one model."""
        hypothesis_bytes = CONSTANTS.MAX_HYPOTHESES * HYPOTHESIS_DTYPE.itemsize
        return hypothesis_bytes + _MODEL_BYTES + self.voting.state_bytes(sources)

    def step_seconds(self, sources: Sequence[Source]) -> float:
        return 5e-5

    def build(self, site: Site) -> EvidenceGroup:
        return EvidenceGroup(self, site)

    def summary(self, totals: Mapping[str, int], module_steps: int) -> dict[str, float]:
        return {
            "models": totals["models"] / totals["modules"],
            "points": totals["points"] / max(totals["models"], 1),
            "matched": totals["MATCHED"] / max(module_steps, 1),
            "unknown": totals["UNKNOWN"] / max(module_steps, 1),
        }


def _is_evidence_level(source: Source) -> bool:
    return {"observation", "object"} <= source.ports.keys()

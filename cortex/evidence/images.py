"""Recognition in one RGB-D image: modules propose poses, and the whole region tests them."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from cortex.engine.recording import Recording
from cortex.evidence.matches import Match, Name
from cortex.evidence.verification import ObjectModel, Placement, RegionVerifier
from cortex.kernels.evidence import CANDIDATE_DTYPE
from cortex.protocol import Array
from cortex.sensors import RgbdImage
from cortex.sensors.regions import find_region

# By the step at which proposals are tested, the confidence that ends the episode. The modules
# search at each of these steps.
_DECISIVE_CONFIDENCES = {4: 0.9, 7: 0.6, 10: 0.0}
STEP_COUNT = max(_DECISIVE_CONFIDENCES)
_SAMPLE_COUNT = 250
_MIN_SAMPLE_COUNT = 25
# Confidence is a softmax of the scores, with one more for "none of these".
_INVERSE_TEMPERATURE = 2.2
_UNKNOWN_SCORE = 1.2
_MAX_CONFIDENCE = 0.98  # an unknown look-alike can fit perfectly
_MATCH_CONFIDENCE = 0.5


class ImageEpisode:
    """The patches that `module_count` sensors observe on an image, and their verification."""

    def __init__(self, image: RgbdImage, module_count: int, seed: int) -> None:
        rng = np.random.default_rng(seed)
        region = find_region(image, rng)
        self._pose = image.pose
        self.observations = region.survey(STEP_COUNT, module_count, rng)
        self._verifier = RegionVerifier(image, region, region.survey(_SAMPLE_COUNT, 1, rng))

    def find_match(
        self,
        run_steps: Callable[[slice], Recording],
        models: Mapping[int, Sequence[ObjectModel]],
        names: Sequence[Name],
    ) -> Match:
        """Run stage after stage until one is decisive. `run_steps` runs steps of `observations`."""
        if len(self._verifier.samples) < _MIN_SAMPLE_COUNT:
            return Match(None, 0)
        start, confidence = 0, 0.0
        placements: list[Placement] = []
        for stop, decisive_confidence in _DECISIVE_CONFIDENCES.items():
            candidates = _get_candidates(run_steps(slice(start, stop)))
            placements = self._verifier.rank_names(models, candidates, placements)
            start, confidence = stop, _compute_confidence(placements)
            if confidence >= decisive_confidence:
                break
        if not placements:
            return Match(None, stop)
        best = placements[0]
        name = names[best.label]
        if confidence < _MATCH_CONFIDENCE:
            return Match(None, stop, guess=name, confidence=confidence)
        rotation, origin = self._pose[:3, :3], self._pose[:3, 3]
        return Match(
            name=name,
            steps=stop,
            rotation=rotation @ best.pose[:9].reshape(3, 3),
            position=rotation @ best.pose[9:] + origin,
            symmetric=best.is_symmetric,
            guess=name,
            confidence=confidence,
        )


def _get_candidates(recording: Recording) -> Array:
    """Return the last step's `candidates`, or each step's best hypotheses without that port."""
    if "candidates" in recording.ports:
        return np.ascontiguousarray(recording.candidates[-1]).view(CANDIDATE_DTYPE).ravel()
    candidates = np.zeros(recording.label.shape, CANDIDATE_DTYPE)
    candidates["label"], candidates["pose"] = recording.label, recording.pose
    return candidates.ravel()


def _compute_confidence(placements: Sequence[Placement]) -> float:
    if not placements:
        return 0.0
    scores = np.array([*(placement.score for placement in placements), _UNKNOWN_SCORE])
    weights = np.exp(_INVERSE_TEMPERATURE * (scores - scores.max()))
    return float(_MAX_CONFIDENCE * weights[0] / weights.sum())

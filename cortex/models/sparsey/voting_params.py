"""The parameters of macs that vote for their stored codes."""

from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from cortex.models.sparsey import codebook
from cortex.models.sparsey.params import Exponent, Sparsey
from cortex.models.sparsey.voting_group import VotingMacGroup
from cortex.models.voting import Voting, ballot, read_ballot
from cortex.protocol import Port, Site, Source, UnitInterval


class MacVoting(Voting):
    """`Voting` with defaults for macs, where a code links to many similar codes of another mac.

    Parameters
    ----------
    threshold : float, default 0.01
        Minimum strength of a link that passes votes.
    fan : int, default 16
        Maximum number of links from one code of a sender.

    The other parameters are those of `Voting`.
    """

    threshold: UnitInterval = 0.01
    fan: Annotated[int, Meta(ge=1, le=4096)] = 16


class VotingSparsey(Sparsey):
    """A mac that emits the stored code that best fits its input and its neighbours' votes.

    The additional port `own_id` is the id that it would have chosen without votes. See
    docs/voting.md.

    Parameters
    ----------
    voting : MacVoting, Voting or dict, default MacVoting()
        How links between codes are learned.
    candidates : int, default 16
        Number of codes in a ballot, from 2 to 1024.
    spread : float, default 0.4
        How evenly evidence is divided among codes that fit less well than the best.
    doubt : float, default 0.005
        The odds of a code that a sender did not vote for.
    trust : float, default 0.5
        An input whose best fit is below this adds less evidence.
    retain : float, default 0.0
        Fraction of its evidence that a mac keeps from step to step within an episode.
    fill_in : bool, default True
        Whether an inactive mac emits the code that the votes select.

    The other parameters are those of `Sparsey`, with the defaults q=8, k=256, freeze_at=None,
    exponents=(1, 1, 1), cutoffs=(0.0, 0.999), chi=0.0 and stored_codes=256. `stored_codes` cannot
    be None, and `clean_up` must be "always".
    """

    model_name: ClassVar[str] = "voting-sparsey"
    can_run_ranges: ClassVar[bool] = False

    # Voting needs codes with little overlap, and support that does not saturate.
    q: Annotated[int, Meta(ge=1, le=4096)] = 8
    k: Annotated[int, Meta(ge=2, le=4096)] = 256
    freeze_at: Annotated[float, Meta(gt=0, le=1)] | None = None
    exponents: tuple[Exponent, Exponent, Exponent] = (1, 1, 1)
    cutoffs: tuple[UnitInterval, UnitInterval] = (0.0, 0.999)
    chi: Annotated[float, Meta(ge=0, le=1e9)] = 0.0
    stored_codes: codebook.Capacity = 256
    clean_up: Literal["always"] = "always"
    voting: MacVoting = MacVoting()
    candidates: Annotated[int, Meta(ge=2, le=1024)] = 16
    spread: Annotated[float, Meta(ge=1e-3, le=1e3)] = 0.4
    doubt: Annotated[float, Meta(ge=1e-6, le=1)] = 0.005
    trust: Annotated[float, Meta(ge=1e-3, le=1)] = 0.5
    retain: UnitInterval = 0.0
    fill_in: bool = True

    def __post_init__(self) -> None:
        if isinstance(self.voting, Voting):
            object.__setattr__(self, "voting", MacVoting(**self.voting.to_table()))
        super().__post_init__()

    def ports(self, up: Sequence[Source]) -> dict[str, Port]:
        return super().ports(up) | {"own_id": Port("dense", number="int32")}

    def ballot(self, up: Sequence[Source]) -> dict[str, Port]:
        return ballot(self.candidates)

    def reads(self, source: Source) -> Sequence[str]:
        return read_ballot(source, poses=False) if source.role == "vote" else super().reads(source)

    def state_bytes(self, sources: Sequence[Source]) -> int:
        sender_count = sum(source.fan_in for source in sources if source.role == "vote")
        link_bytes = (sender_count + 1) * self.stored_codes * (24 + 8 * self.voting.fan)
        evidence_bytes = 8 * self.stored_codes + 2 * self.cell_count
        return super().state_bytes(_exclude_votes(sources)) + link_bytes + evidence_bytes

    def step_seconds(self, sources: Sequence[Source]) -> float:
        vote_count = sum(
            source.fan_in * source.port.width for source in sources if source.role == "vote"
        )
        voting_seconds = self.stored_codes * self.q * 6e-10 + vote_count * 5e-8
        return super().step_seconds(_exclude_votes(sources)) + voting_seconds

    def build(self, site: Site) -> VotingMacGroup:
        return VotingMacGroup(self, site)

    def summary(self, totals: Mapping[str, int], module_steps: int) -> dict[str, float]:
        outvoted = totals["outvoted"] / max(module_steps, 1)
        return super().summary(totals, module_steps) | {"outvoted": outvoted}


def _exclude_votes(sources: Sequence[Source]) -> list[Source]:
    return [source for source in sources if source.role != "vote"]

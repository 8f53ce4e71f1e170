"""The part of the schedule that one shard runs, with the exchanges between its stages."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

from cortex.engine.channel import Channel
from cortex.engine.exchange import Exchange, Phase, Transport
from cortex.engine.group_runner import GroupRunner
from cortex.engine.routes import (
    ShardAssignment,
    get_channel_level,
    get_output_channel,
    get_vote_channel,
    is_vote_channel,
)
from cortex.engine.schedule import Block, Stage, assign_phases, build_schedule, has_votes
from cortex.network import Network
from cortex.protocol import PhasedGroup


class _RemoteSource(NamedTuple):
    phase: Phase
    delay: int  # in steps


@dataclass(frozen=True, slots=True)
class _LocalStage:
    runners: list[GroupRunner]
    remote_sources: list[_RemoteSource]
    output_phases: list[Phase]  # sent after the stage
    round_count: int  # voting rounds per step; 0 if the stage does not vote
    vote_phases: list[Phase]  # of all the stage's levels, hosted here or not


@dataclass(frozen=True, slots=True)
class _LocalBlock:
    stages: list[_LocalStage]
    is_lock_step: bool


class LocalSchedule:
    """Steps `runners`, which are keyed by level index, through the rows of a window."""

    def __init__(
        self,
        network: Network,
        assignment: ShardAssignment,
        channels: Mapping[int, Channel],
        runners: Mapping[int, GroupRunner],
        transport: Transport,
    ) -> None:
        self._network = network
        self._runners = runners
        blocks = build_schedule(network, assignment.split_recurrent_levels)
        self._phase_ids = assign_phases(network, blocks, assignment.urgent_levels)
        channels_by_phase = defaultdict(list)
        for channel_id, phase_id in self._phase_ids.items():
            channels_by_phase[phase_id].append(channels[channel_id])
        self._phases = {key: Phase(key, members) for key, members in channels_by_phase.items()}
        self._output_phases = [
            phase for phase in self._phases.values() if not is_vote_channel(phase.id)
        ]
        self._halo_phases = [phase for phase in self._output_phases if phase.inboxes]
        self.exchange = Exchange(assignment.rank, transport, self._phases)
        self._blocks = [block for block in map(self._localize_block, blocks) if block.stages]

    def bind_buffers(self) -> None:
        """Call it after the output channels' buffers are resized."""
        for phase in self._output_phases:
            phase.bind_buffers()

    def start_at_step(self, step: int) -> None:
        """Exchange row 0, which holds the outputs of the step before `step`, with all peers."""
        for phase in self._phases.values():
            round_count = self._network.levels[get_channel_level(phase.id)].rounds
            phase.expect_turn(step * round_count if is_vote_channel(phase.id) else step - 1)
        for phase in self._output_phases:
            self.exchange.send_rows(phase, 0, 1, step - 1)
        for phase in self._halo_phases:
            self.exchange.receive_rows(phase, step - 1, step - 1)
        self.exchange.reset_costs()

    def run_steps(self, first_step: int, step_count: int, learn_flags: Sequence[bool]) -> None:
        """Compute the rows from 1 to `step_count`, and complete their halos."""
        row_zero_step = first_step - 1
        for block in self._blocks:
            row_count = 1 if block.is_lock_step else step_count
            for row in range(1, step_count + 1, row_count):
                stop_row = row + row_count
                for stage in block.stages:
                    if stage.round_count:
                        self._run_voting_step(stage, row, row_zero_step, learn_flags)
                    elif stage.remote_sources:
                        self._run_with_halos(stage, row, stop_row, row_zero_step, learn_flags)
                    else:
                        for runner in stage.runners:
                            runner.run_rows(row, stop_row, learn_flags[runner.level_index])
                    for phase in stage.output_phases:
                        self.exchange.send_rows(phase, row, stop_row, row_zero_step + row)
        for phase in self._halo_phases:
            self.exchange.receive_rows(phase, row_zero_step + step_count, row_zero_step)

    def _receive_sources(self, stage: _LocalStage, last_row: int, row_zero_step: int) -> None:
        for phase, delay in stage.remote_sources:
            self.exchange.receive_rows(phase, row_zero_step + last_row - delay, row_zero_step)

    def _run_with_halos(
        self,
        stage: _LocalStage,
        start_row: int,
        stop_row: int,
        row_zero_step: int,
        learn_flags: Sequence[bool],
    ) -> None:
        """Run a stage that reads other shards. A single row's interior runs while halos travel."""
        runner, step = stage.runners[0], row_zero_step + start_row
        if (
            runner.interior_split
            and len(stage.runners) == stop_row - start_row == 1
            and any(phase.received_turn < step - delay for phase, delay in stage.remote_sources)
        ):
            learn = learn_flags[runner.level_index]
            runner.run_ranges(start_row, runner.interior_split.interior, learn)
            self._receive_sources(stage, start_row, row_zero_step)
            runner.run_ranges(start_row, runner.interior_split.boundary, learn)
            runner.sample_totals(stop_row)
            return
        self._receive_sources(stage, stop_row - 1, row_zero_step)
        for runner in stage.runners:
            runner.run_rows(start_row, stop_row, learn_flags[runner.level_index])

    def _run_voting_step(
        self, stage: _LocalStage, row: int, row_zero_step: int, learn_flags: Sequence[bool]
    ) -> None:
        self._receive_sources(stage, row, row_zero_step)
        voters = [
            (runner, cast(PhasedGroup, runner.group), learn_flags[runner.level_index])
            for runner in stage.runners
        ]
        for runner, group, learn in voters:
            runner.call_phase(group.begin, row, learn)
        first_turn = (row_zero_step + row) * stage.round_count
        for turn in range(first_turn, first_turn + stage.round_count):
            for runner, group, learn in voters:
                runner.call_phase(group.offer, row, learn)
            for phase in stage.vote_phases:
                self.exchange.send_rows(phase, 0, 1, turn)
            for phase in stage.vote_phases:
                self.exchange.receive_rows(phase, turn, turn)
            for runner, group, learn in voters:
                runner.call_phase(group.hear, row, learn)
        for runner, group, learn in voters:
            runner.call_phase(group.commit, row, learn)
            runner.sample_totals(row + 1)

    def _localize_block(self, block: Block) -> _LocalBlock:
        last_level_index = self._network.index[block.level_names[-1]]
        final_phase = self._phases[get_output_channel(last_level_index)]
        stages = [self._localize_stage(stage, final_phase) for stage in block.stages]
        stages = [stage for stage in stages if stage.runners]
        if final_phase.spans_by_receiver:
            stages[-1].output_phases.append(final_phase)
        return _LocalBlock(stages, block.is_lock_step)

    def _localize_stage(self, stage: Stage, final_phase: Phase) -> _LocalStage:
        network = self._network
        level_indices = [network.index[name] for name in stage]
        runners = [self._runners[index] for index in level_indices if index in self._runners]
        remote_sources = [
            _RemoteSource(self._get_phase(channel.id), delay)
            for runner in runners
            for channel, delay in runner.remote_sources
        ]
        output_phases = [self._get_phase(get_output_channel(index)) for index in level_indices]
        vote_phases = [self._get_phase(get_vote_channel(index)) for index in level_indices]
        return _LocalStage(
            runners=runners,
            remote_sources=list(dict.fromkeys(remote_sources)),
            output_phases=[
                phase
                for phase in output_phases
                if phase is not final_phase and phase.spans_by_receiver
            ],
            round_count=network.get_level(stage[0]).rounds if has_votes(network, stage) else 0,
            vote_phases=[
                phase for phase in vote_phases if phase.spans_by_receiver or phase.inboxes
            ],
        )

    def _get_phase(self, channel_id: int) -> Phase:
        return self._phases[self._phase_ids[channel_id]]

"""The step of a group of evidence modules. docs/evidence.md describes the algorithm."""

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from common.feeds cimport Feed, bind_dense_feed
from evidence.candidates cimport CandidateRow
from evidence.hypotheses cimport POSE_WIDTH, Hypothesis
from evidence.inputs cimport Inputs, accepts_votes, add_top_down_support, read_input, read_label
from evidence.matching cimport GOAL_WIDTH, detect_object_change, evaluate_match
from evidence.module cimport (
    HISTORY_LENGTH, ID_COUNT, MAX_HYPOTHESES, MODEL_LIMIT_REACHED, NO_DRAFT, Module, Registers
)
from evidence.outputs cimport (
    LEARNING, MATCHED, SEARCHING, STATUS_COUNT, UNKNOWN, Outputs, write_draft_pose, write_outputs
)
from evidence.samples cimport OBSERVATION_WIDTH
from evidence.search cimport MAX_POINTS
from evidence.surfaces cimport (
    COLOUR, COLOUR_VARIANCE, CURVATURE, DIRECTION, FIELD_COUNT, LOCATION, NORMAL, ORIENTATION_COUNT,
    PART, WEIGHT
)
from evidence.top_down cimport MAX_EXPECTED_PARTS
from evidence.tracking cimport process_sample, reset_tracking
from evidence.vectors cimport ONE, ZERO
from evidence.votes cimport (
    BALLOT_SIZE, clear_support, compute_support, import_voted_poses, write_votes
)
from voting.ballots cimport Ballots, Vote, receive_votes

from types import SimpleNamespace

import numpy as np

include "common/kernel.pxi"
include "evidence/binding.pxi"
include "evidence/visits.pxi"

CONSTANTS = SimpleNamespace(
    BALLOT_SIZE=BALLOT_SIZE, GOAL_WIDTH=GOAL_WIDTH, HISTORY_LENGTH=HISTORY_LENGTH,
    ID_COUNT=ID_COUNT, MAX_HYPOTHESES=MAX_HYPOTHESES, MAX_POINTS=MAX_POINTS,
    OBSERVATION_WIDTH=OBSERVATION_WIDTH, ORIENTATION_COUNT=ORIENTATION_COUNT, POSE_WIDTH=POSE_WIDTH,
    NO_DRAFT=NO_DRAFT, MODEL_LIMIT_REACHED=MODEL_LIMIT_REACHED,
    SEARCHING=SEARCHING, MATCHED=MATCHED, UNKNOWN=UNKNOWN, LEARNING=LEARNING,
    STATUS_COUNT=STATUS_COUNT, MAX_EXPECTED_PARTS=MAX_EXPECTED_PARTS,
    LOCATION=LOCATION, NORMAL=NORMAL, DIRECTION=DIRECTION, COLOUR=COLOUR, CURVATURE=CURVATURE,
    PART=PART, WEIGHT=WEIGHT, COLOUR_VARIANCE=COLOUR_VARIANCE, FIELD_COUNT=FIELD_COUNT,
)

cdef Hypothesis hypothesis_prototype
cdef Registers registers_prototype
cdef CandidateRow candidate_prototype
CANDIDATE_DTYPE = np.asarray(<CandidateRow[:1]>&candidate_prototype).dtype
HYPOTHESIS_DTYPE = np.asarray(<Hypothesis[:1]>&hypothesis_prototype).dtype
REGISTERS_DTYPE = np.asarray(<Registers[:1]>&registers_prototype).dtype


cdef class EvidenceKernel(VisitKernel):
    """Steps the modules of an `EvidenceGroup` in place."""

    cdef Inputs inputs
    cdef Outputs outputs
    cdef Py_ssize_t output_stride
    cdef Ballots* ballots
    cdef int64_t* status_counts
    cdef const int64_t* ages
    cdef int32_t* vote_units
    cdef float* vote_strengths
    cdef float* vote_confidence
    cdef float* vote_poses

    def __init__(self, group, window):
        super().__init__(group)
        self.bind_inputs(group)
        self.bind_outputs(window.outputs, group.model)
        self.ages = self.bind_int64(window.ages)
        self.status_counts = self.bind_int64(group.state["counts"])
        self.references.append(group.voter)
        self.ballots = <Ballots*><size_t>group.voter.address
        self.vote_units = self.bind_int32(window.votes["units"])
        self.vote_strengths = self.bind_float32(window.votes["strengths"])
        self.vote_confidence = self.bind_float32(window.votes["confidence"])
        self.vote_poses = self.bind_float32(window.votes["poses"])

    cdef int bind_inputs(self, group) except -1:
        self.bind_feed(&self.inputs.observations, group.observation_feed, 0, "float32")
        self.bind_feed(&self.inputs.parts, group.observation_feed, 1, "int32")
        self.bind_feed(&self.inputs.labels, group.label_feed, 0, "int32")
        self.bind_feed(&self.inputs.switches, group.switch_feed, 0, "uint8")
        self.bind_feed(&self.inputs.top_down, group.top_down_feed, 0, "int32")
        if group.top_down_feed is not None:
            self.inputs.top_down_slots = self.bind_int64(group.top_down_feed.slots)
        return 0

    cdef int bind_feed(self, Feed* feed, binding, int port_index, dtype) except -1:
        """Bind one port of `binding`. `feed.data` stays NULL if either does not exist."""
        if binding is not None and port_index < len(binding.source.ports):
            port_name = list(binding.source.ports)[port_index]
            self.references += binding.data[port_name], binding.table
            bind_dense_feed(feed, binding, port_name, dtype)
        return 0

    cdef int bind_outputs(self, ports, model) except -1:
        cdef Outputs* out = &self.outputs
        self.output_stride = ports["object"].shape[1]
        out.objects = self.bind_int32(ports["object"])
        out.guesses = self.bind_int32(ports["guess"])
        out.labels = self.bind_int32(ports["label"])
        out.statuses = self.bind_uint8(ports["status"])
        out.symmetric = self.bind_uint8(ports["symmetric"])
        out.changed = self.bind_uint8(ports["changed"])
        out.evidence = self.bind_float32(ports["evidence"])
        out.margins = self.bind_float32(ports["margin"])
        out.poses = self.bind_float32(ports["pose"])
        out.goals = self.bind_float32(ports["goal"])
        out.observations = self.bind_float32(ports["observation"])
        if "candidates" in ports:
            out.candidates = <CandidateRow*>self.bind_float32(ports["candidates"])
        if "parts" in ports:
            out.parts = self.bind_int32(ports["parts"])
        out.part_fan_in = self.inputs.parts.fan_in
        out.publishes_goals = model.goals
        out.publishes_object_axes = model.upward == "pose"
        return 0

    def process_inputs(self, Py_ssize_t row, bint learn):
        cdef float[FIELD_COUNT] sample
        cdef Module* module
        cdef Py_ssize_t i
        cdef int slot
        with nogil:
            for i in range(self.module_count):
                module = &self.modules[i]
                module.input_label = read_label(&self.inputs, row, i) if learn else -1
                for slot in range(self.inputs.observations.fan_in):
                    if not read_input(&self.inputs, row, i, slot, sample):
                        continue
                    if learn and module.input_label != module.registers.visit_label:
                        with gil:
                            self.end_visit(i, 0)
                        module.registers.visit_label = module.input_label
                        reset_tracking(module)
                    if module.input_label < 0 or module.registers.draft_index < 0:
                        process_sample(module, &self.params, self.scratch, sample)
                clear_support(module)

    def send_votes(self, bint learn):
        cdef Module* module
        cdef Py_ssize_t i, start, entry_count = self.module_count * BALLOT_SIZE
        cdef int vote_count
        with nogil:
            memset(self.vote_confidence, 0, entry_count * sizeof(float))
            memset(self.vote_strengths, 0, entry_count * sizeof(float))
            memset(self.vote_units, 0xFF, entry_count * sizeof(int32_t))
            for i in range(self.module_count):
                module = &self.modules[i]
                start = i * BALLOT_SIZE
                if is_drafting(module, learn):
                    self.vote_units[start] = module.surfaces[module.registers.draft_index].unit
                    self.vote_strengths[start] = self.vote_confidence[start] = ONE
                    write_draft_pose(module, self.vote_poses + POSE_WIDTH * start)
                elif module.registers.hypothesis_count:
                    vote_count = write_votes(
                        module, self.scratch, self.vote_units + start, self.vote_strengths + start,
                        self.vote_poses + POSE_WIDTH * start
                    )
                    if vote_count and learn and module.hypotheses[0].drawdown == ZERO:
                        self.vote_confidence[start] = (
                            evaluate_match(module, &self.params, ZERO).is_matched
                        )

    def apply_votes(self, Py_ssize_t row):
        cdef const Vote* votes
        cdef Module* module
        cdef Py_ssize_t i
        cdef int vote_count
        if self.ballots == NULL:
            return
        with nogil:
            for i in range(self.module_count):
                module = &self.modules[i]
                if not module.registers.sample_count or module.input_label >= 0:
                    continue
                if not accepts_votes(&self.inputs, row, i):
                    continue
                vote_count = receive_votes(self.ballots, i, &votes)
                import_voted_poses(module, &self.params, self.scratch, votes, vote_count)
                compute_support(module, &self.params, votes, vote_count)

    def commit_step(self, Py_ssize_t row, bint learn):
        cdef Module* module
        cdef Py_ssize_t i, output_index
        cdef int status
        with nogil:
            for i in range(self.module_count):
                module = &self.modules[i]
                output_index = row * self.output_stride + i
                if learn and module.input_label == module.registers.visit_label:
                    self.extend_visit(&self.inputs, row, i)
                self.outputs.changed[output_index] = False
                if module.input_label < 0:
                    if module.registers.draft_index >= 0:
                        self.end_draft_if_matched(i)
                    elif detect_object_change(module, &self.params):
                        self.outputs.changed[output_index] = True
                        self.handle_object_change(i)
                if self.inputs.top_down.data != NULL and self.ages[row]:
                    add_top_down_support(&self.inputs, row, i, module, self.params.top_down_weight)
                status = write_outputs(
                    &self.outputs, output_index, module, &self.params, self.scratch,
                    is_drafting(module, learn)
                )
                self.status_counts[STATUS_COUNT * i + status] += 1


cdef inline bint is_drafting(const Module* module, bint learn) noexcept nogil:
    cdef const Registers* registers = module.registers
    return learn and registers.draft_index >= 0 and module.input_label == registers.visit_label

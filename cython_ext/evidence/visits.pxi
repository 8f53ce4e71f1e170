# Buffers samples in visits, and has each module's `ModelStore` learn them.

from libc.stdint cimport int16_t, int64_t
from libc.string cimport memcpy

from common.feeds cimport get_address
from evidence.hypotheses cimport POSE_WIDTH, Hypothesis, write_pose
from evidence.inputs cimport Inputs, read_input
from evidence.matching cimport evaluate_match, has_recent_jump
from evidence.module cimport (
    HISTORY_LENGTH, MAX_HYPOTHESES, NO_DRAFT, Module, Params, Registers, Scratch
)
from evidence.surfaces cimport FIELD_COUNT, Surface
from evidence.tracking cimport reset_tracking, restart_tracking
from evidence.vectors cimport ZERO

import numpy as np


cdef class VisitKernel(Kernel):
    """Binds the state of an `EvidenceGroup`. Operations that resize an array go to its stores."""

    cdef list stores
    cdef list store_references  # per module: the arrays that its `Module` points into
    cdef list bound_indexes  # per module: each model's `SurfaceIndex`, or None for a draft
    cdef Module* modules
    cdef Py_ssize_t module_count
    cdef Params params
    cdef Scratch* scratch
    cdef object is_learning  # None before the first step

    def __init__(self, group):
        state = group.state
        self.stores = group.stores
        self.module_count = len(self.stores)
        self.params = group.model.get_kernel_params()
        self.scratch = <Scratch*>self.allocate_scratch(sizeof(Scratch))
        self.modules = <Module*>self.allocate_scratch(self.module_count * sizeof(Module))
        self.store_references = [None] * self.module_count
        self.bound_indexes = [[]] * self.module_count
        cdef Registers* registers = <Registers*>self.bind_int32(state["registers"])
        cdef Hypothesis* hypotheses = <Hypothesis*>self.bind_float32(state["hypotheses"])
        cdef float* histories = self.bind_float32(state["recent"])
        cdef int64_t* effort = self.bind_int64(group.effort)
        cdef Py_ssize_t i
        for i in range(self.module_count):
            self.modules[i].registers = registers + i
            self.modules[i].hypotheses = hypotheses + i * MAX_HYPOTHESES
            self.modules[i].history = histories + i * HISTORY_LENGTH * FIELD_COUNT
            self.modules[i].effort = effort + i
            self.bind_store(i)

    cdef int bind_store(self, Py_ssize_t i) except -1:
        """Point module `i` at the current arrays of its store. Unchanged indexes stay bound."""
        store = self.stores[i]
        cdef Module* module = &self.modules[i]
        cdef list indexes = list(store.indexes), old_indexes = self.bound_indexes[i]
        cdef const int64_t[:] units = store.models["unit"], labels = store.models["label"]
        surface_array = np.zeros(len(indexes) * sizeof(Surface), np.uint8)
        cdef Surface* surfaces = <Surface*>get_address(surface_array, "uint8")
        cdef Py_ssize_t j
        for j, index in enumerate(indexes):
            if j < len(old_indexes) and index is old_indexes[j]:
                surfaces[j] = module.surfaces[j]
            elif index is not None:
                bind_surface(&surfaces[j], index)
            surfaces[j].unit, surfaces[j].label = units[j], labels[j]
        module.surfaces = surfaces
        module.model_count = len(indexes)
        module.visit = <float*>get_address(store.visit, "float32")
        module.visit_capacity = len(store.visit)
        module.model_indices = <int16_t*>get_address(store.model_indices, "int16")
        self.bound_indexes[i] = indexes
        self.store_references[i] = surface_array, store.visit, store.model_indices
        return 0

    cdef int end_visit(self, Py_ssize_t i, int keep_count) except -1:
        """Learn the visit of module `i`. Its last `keep_count` samples begin the next visit."""
        cdef float[POSE_WIDTH] pose
        if self.modules[i].registers.visit_length:
            if self.is_learning:
                model_index = write_best_pose(&self.modules[i], pose)
                self.stores[i].end_visit(model_index, pose, keep_count)
            else:
                self.stores[i].end_suspended_visit()
            self.bind_store(i)
        return 0

    def set_learning(self, learn):
        """Suspend the open visits when learning stops, and resume them when it starts."""
        cdef float[POSE_WIDTH] pose
        cdef Py_ssize_t i
        if learn == self.is_learning:
            return
        self.is_learning = learn
        for i in range(self.module_count):
            if learn:
                if self.stores[i].resume_learning():
                    self.bind_store(i)
            elif self.modules[i].registers.visit_length:
                model_index = write_best_pose(&self.modules[i], pose)
                self.stores[i].suspend_visit(model_index, pose)
                self.bind_store(i)

    def end_episode(self):
        cdef Py_ssize_t i
        for i in range(self.module_count):
            self.end_visit(i, 0)
            reset_tracking(&self.modules[i])

    cdef int handle_object_change(self, Py_ssize_t i) except -1 nogil:
        """Restart tracking. Without a jump the object is the same, so the match was false."""
        cdef Registers* registers = self.modules[i].registers
        cdef int keep_count
        if has_recent_jump(registers):
            keep_count = registers.samples_since_jump
            with gil:
                self.end_visit(i, keep_count)
        else:
            keep_count = min(registers.drawdown_length, <int>HISTORY_LENGTH)
            if registers.visit_length > 0:
                registers.refutation_count += 1
        restart_tracking(&self.modules[i], &self.params, self.scratch, keep_count)
        return 0

    cdef int end_draft_if_matched(self, Py_ssize_t i) except -1 nogil:
        """End a draft where a known object begins. Without a jump, that needs a longer match."""
        cdef Registers* registers = self.modules[i].registers
        cdef int timeout = self.params.patience
        cdef int required_count, keep_count
        if evaluate_match(&self.modules[i], &self.params, ZERO).is_matched:
            registers.match_count += 1
        else:
            registers.match_count = 0
        if 0 < registers.samples_since_jump < min(2 * timeout, registers.visit_length):
            required_count = timeout // 4 + 1
            keep_count = registers.samples_since_jump
        else:
            required_count = 3 * timeout
            keep_count = registers.match_count + timeout // 2
        if registers.match_count >= required_count:
            with gil:
                self.end_visit(i, keep_count)
        return 0

    cdef int extend_visit(self, const Inputs* inputs, Py_ssize_t row, Py_ssize_t i) except -1 nogil:
        """Append this step's samples to the visit, and start a draft if no model fits them."""
        cdef Module* module = &self.modules[i]
        cdef Registers* registers = module.registers
        cdef float[FIELD_COUNT] sample
        cdef int slot
        cdef bint has_sample = False
        for slot in range(inputs.observations.fan_in):
            if read_input(inputs, row, i, slot, sample):
                if registers.visit_length == module.visit_capacity:
                    with gil:
                        self.stores[i].grow_visit()
                        self.bind_store(i)
                memcpy(module.visit + FIELD_COUNT * registers.visit_length, sample, sizeof(sample))
                registers.visit_length += 1
                has_sample = True
        if has_sample and registers.draft_index == NO_DRAFT and needs_model(module, &self.params):
            with gil:
                self.stores[i].start_draft()
                self.bind_store(i)
        return 0


cdef inline int write_best_pose(const Module* module, float* pose) noexcept nogil:
    """Write the pose of the best hypothesis, and return its model index, or -1 without one."""
    write_pose(module.hypotheses, pose)
    return <int>module.hypotheses[0].model_index if module.registers.hypothesis_count else -1


cdef inline bint needs_model(const Module* module, const Params* params) noexcept nogil:
    """Return whether the label is new or, without a label, no model fits the visit."""
    cdef int i
    if module.input_label < 0:
        return (
            not module.model_count
            or module.registers.misfit_count >= params.patience
            or module.registers.refutation_count > 1
        )
    for i in range(module.model_count):
        if module.surfaces[i].label == module.input_label:
            return False
    return True

"""Every standalone class and wrapper continues identically from its file, pickle and copy."""

import copy
import pickle
import pickletools
import pkgutil

import numpy as np
import pytest
from stored_cases import extract_archives, list_stored_cases

import cortex
from cortex import belief, evidence, htm, sensors, sparsey, voting
from cortex.pickling import FORMAT_1_MODULES, STORABLE_CLASSES

PICKLE_CASES = {
    path: case
    for case in list_stored_cases().values()
    for path in case.paths
    if path.endswith(".pickle")
}
FRAMES = np.random.default_rng(0).random((12, 16, 16)) < 0.15


@pytest.fixture(scope="module")
def stored_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored")
    extract_archives(directory)
    return directory


def list_copies(instance, path):
    data = pickle.dumps(instance, protocol=2)
    imports = {value for opcode, value, _ in pickletools.genops(data) if opcode.name == "GLOBAL"}
    assert {name.split()[0] for name in imports if "cortex" in name} == {"cortex.pickling"}
    instance.save(path)
    return [type(instance).load(path), pickle.loads(data), copy.deepcopy(instance)]


@pytest.mark.parametrize("path", PICKLE_CASES)
def test_a_stored_object_continues_identically_from_each_copy(stored_directory, tmp_path, path):
    case = PICKLE_CASES[path]
    instance = case.load_path(stored_directory / path)
    is_storable = type(instance).__name__ in STORABLE_CLASSES
    copies = list_copies(instance, tmp_path / "saved") if is_storable else [copy.deepcopy(instance)]
    expected = case.hash_continuation(instance)
    assert [case.hash_continuation(restored) for restored in copies] == [expected] * len(copies)


def test_a_recaller_and_a_catalog_are_restored(tmp_path):
    sim = cortex.Simulator(sparsey.hierarchy((16, 16), 2, lateral=True, q=16, k=32))
    codes = sim.run(FRAMES)["L2"].codes
    recaller, catalog = sparsey.Recaller(sim), sparsey.Catalog()
    catalog.add(("clip", 1), codes)
    for restored in list_copies(recaller, tmp_path / "recaller"):
        np.testing.assert_array_equal(restored.recall(FRAMES[0]), recaller.recall(FRAMES[0]))
    for restored in list_copies(catalog, tmp_path / "catalog"):
        assert restored.rank(codes) == [(("clip", 1), 1.0)]


def test_wrappers_are_restored(tmp_path):
    recognizer, observer = evidence.Recognizer(2), belief.Observer((16, 16), 2)
    recognizer.learn("die", sensors.Rig(2).walk(sensors.shape("die"), 40))
    observer.discover(FRAMES)
    for wrapper in (recognizer, observer):
        level = wrapper.sim.network.levels[0].name
        for restored in list_copies(wrapper, tmp_path / type(wrapper).__name__):
            np.testing.assert_equal(restored.sim.state(level), wrapper.sim.state(level))
            assert vars(restored).get("names") == vars(wrapper).get("names")


class NamedMac(sparsey.Mac):
    pass


def test_a_pickle_keeps_a_subclass_and_its_attributes():
    mac = NamedMac(8, q=2, k=2)
    mac.name = "left"
    restored = pickle.loads(pickle.dumps(mac))
    assert (type(restored), restored.name) == (NamedMac, "left")


def test_a_file_of_another_class_or_a_truncated_file_is_refused(tmp_path):
    path = tmp_path / "saved"
    voting.Ensemble().save(path)
    with pytest.raises(cortex.CortexError, match="saved Ensemble, not a saved Classifier"):
        htm.Classifier.load(path)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(cortex.CortexError, match="truncated"):
        voting.Ensemble.load(path)


def test_the_tables_name_classes_that_exist_and_modules_that_do_not():
    for name, package in STORABLE_CLASSES.items():
        assert callable(pkgutil.resolve_name(f"{package}:{name}").load)
    for module_name in FORMAT_1_MODULES:
        assert pkgutil.resolve_name(module_name).__spec__.origin is None

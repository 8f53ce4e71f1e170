"""Write an archive of checkpoints, saved files and pickles with the installed cortex:

    python tests/contract/write_stored_files.py ARCHIVE.zip

tests/storage/format-1-models.zip was written by this script with the build of commit 7aa627c. It
stands for files that users hold, so never replace it: add a migration, and a new archive for a new
format. stored_cases.py defines each object.

networks/CASE/                  a checkpoint of each case of cases.py, in mid-episode
saved/CLASS.htm                 `save` of each HTM class and of `AnomalyDetector`, in mid-sequence
saved/CLASS/                    `save` of `Recognizer`, `Observer` and `Agent`; a `Recaller`'s macs
pickles/NAME.pickle             a pickle with the default protocol
pickles/NAME.protocol-2.pickle  the same object with protocol 2
pickles/NAME.joblib             the same object through `joblib.dump`
"""

import pickle
import sys
import tempfile
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import joblib
from cases import CASE_NAMES
from hashing import assert_hashes_equal
from standalone_cases import STANDALONE_CASES
from stored_cases import define_stored_cases


def save_instance(instance, path):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".pickle":
        path.write_bytes(pickle.dumps(instance, 2 if ".protocol-2" in path.suffixes else None))
    elif path.suffix == ".joblib":
        joblib.dump(instance, path)
    else:
        instance.save(path)


def write_case(case, directory):
    """Store a case at each of its paths, and check that each copy continues as the original."""
    instance, paths = case.create(), [directory / path for path in case.paths]
    for path in paths:
        save_instance(instance, path)
    expected = case.hash_continuation(instance)
    for path in paths:
        assert_hashes_equal(case.hash_continuation(case.load_path(path)), expected)


def write_archive(archive_path):
    with tempfile.TemporaryDirectory() as directory:
        for case in define_stored_cases(CASE_NAMES, STANDALONE_CASES).values():
            if case.create:
                write_case(case, Path(directory))
        with ZipFile(archive_path, "x") as archive:
            for path in sorted(filter(Path.is_file, Path(directory).rglob("*"))):
                entry = ZipInfo(path.relative_to(directory).as_posix())
                archive.writestr(entry, path.read_bytes(), ZIP_DEFLATED, compresslevel=9)


if __name__ == "__main__":
    write_archive(sys.argv[1])

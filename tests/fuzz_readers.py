"""Coverage-guided fuzzing of the readers of messages, checkpoints and files. Needs atheris.

    python tests/fuzz_readers.py TARGET -max_total_time=600 -timeout=20

TARGET is messages, checkpoints, tables, images, video, audio, rgbd, modules or detectors. Anything
but a cortex error counts as a crash. Checksums are recomputed, so that mutations reach the
decoders, and every checkpoint or module that loads is then stepped.
"""

import logging
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["cortex"]):
    from support.file_harnesses import create_harness

    import cortex


def main():
    target, corpus_directory = sys.argv.pop(1), Path(tempfile.mkdtemp())
    harness = create_harness(target, Path(tempfile.mkdtemp()))
    logging.disable()  # the readers' reports and warnings
    for index, seed in enumerate(harness.seeds):
        (corpus_directory / str(index)).write_bytes(seed)

    def run_input(data):
        with suppress(cortex.CortexError):
            harness.read_input(data)

    atheris.Setup([*sys.argv, "-max_len=2048", "-mutate_depth=2", str(corpus_directory)], run_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main()

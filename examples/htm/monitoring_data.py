"""Readers of four public sets of labelled monitoring data. Each returns its series by name."""

from dataclasses import dataclass

import numpy as np

from cortex.inputs.tables import read_table

# The first rows of a series are not evaluated, since no causal method can score them.
CLOUD_TRAINING_ROWS = 150
SERVER_TRAINING_ROWS = 2000
SKAB_TRAINING_ROWS = 400


@dataclass
class LabelledSeries:
    values: np.ndarray  # (rows,) or (rows, columns)
    times: np.ndarray | None
    labels: np.ndarray  # bool by row
    start: int  # the first row that is evaluated
    changepoints: np.ndarray | None = None  # bool by row


def read_cloud(directory, start=CLOUD_TRAINING_ROWS):
    """Read Microsoft's cloud monitoring dataset: cloud/*/*.csv."""
    tables = map(read_table, sorted(directory.glob("cloud/*/*.csv")))
    return [
        LabelledSeries(
            table.parse_numbers("Value"),
            table.parse_times("TimeStamp"),
            table.parse_numbers("Label") > 0,
            start,
        )
        for table in tables
    ]


def read_spacecraft(directory):
    """Read SMAP and MSL: spacecraft.npz, with CHANNEL/train, CHANNEL/test and CHANNEL/label."""
    archive = np.load(directory / "spacecraft.npz")
    corpus = []
    for channel in list_prefixes(archive):
        training, test = archive[f"{channel}/train"], archive[f"{channel}/test"]
        labels = np.append(np.zeros(len(training), bool), archive[f"{channel}/label"])
        corpus.append(LabelledSeries(np.append(training, test), None, labels, len(training)))
    return corpus


def read_servers(directory):
    """Read the Server Machine Dataset: servers.npz, with MACHINE/test and MACHINE/label."""
    archive = np.load(directory / "servers.npz")
    return [
        LabelledSeries(
            archive[f"{name}/test"].astype(float),
            None,
            archive[f"{name}/label"],
            SERVER_TRAINING_ROWS,
        )
        for name in list_prefixes(archive)
    ]


def read_skab(directory):
    """Read the Skoltech Anomaly Benchmark: skab/*/*.csv."""
    corpus = []
    for path in sorted(directory.glob("skab/*/*.csv")):
        table = read_table(path, decimal=".")
        if table.find_column("anomaly") is not None:
            values = np.column_stack([table.parse_numbers(column) for column in range(1, 9)])
            labels, changes = (table.parse_numbers(name) > 0 for name in ("anomaly", "changepoint"))
            times = table.parse_times("datetime")
            corpus.append(LabelledSeries(values, times, labels, SKAB_TRAINING_ROWS, changes))
    return corpus


def list_prefixes(archive):
    return sorted({key.partition("/")[0] for key in archive.files})

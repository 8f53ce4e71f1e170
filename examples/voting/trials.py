"""The output that the voting studies share."""

import pandas as pd


def report_trials(trials, output_directory):
    """Save each seed's scores as percentages, and print their mean and range."""
    table = 100 * pd.DataFrame(trials)
    output_directory.mkdir(parents=True, exist_ok=True)
    table.to_csv(output_directory / "accuracy.csv", index_label="seed")
    print(table.agg(["mean", "min", "max"]).T.round(1).to_string())

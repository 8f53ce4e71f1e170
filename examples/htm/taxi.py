"""Forecast New York's half-hourly taxi passenger counts online, and compare with baselines.

The parameters were tuned on the first half of the series. Both halves are reported.
"""

import argparse
from pathlib import Path

import numpy as np

from cortex import htm
from cortex.inputs.tables import read_table

ROWS_PER_WEEK = 336
COLUMN_COUNT = 1024


def compute_forecasts(times, values, horizon, seed):
    """Forecast `horizon` rows ahead, as last week's value plus a learned correction."""
    encoders = [
        htm.RandomScalarEncoder(resolution=250, seed=seed),  # the current weekly change
        htm.RandomScalarEncoder(resolution=250, seed=seed + 1),  # that a week before the target
        htm.DateEncoder(time_of_day=21, day_of_week=0),
    ]
    input_size = sum(encoder.bits for encoder in encoders)
    pooler = htm.SpatialPooler(input_size, COLUMN_COUNT, seed, density=0.04)
    predictor = htm.Predictor(COLUMN_COUNT, horizon, resolution=200, blur=3, rate=2.0)
    weekly_changes = np.full(len(values), np.nan)
    weekly_changes[ROWS_PER_WEEK:] = values[ROWS_PER_WEEK:] - values[:-ROWS_PER_WEEK]
    forecasts = np.full(len(values), np.nan)
    for row in range(2 * ROWS_PER_WEEK, len(values) - horizon):
        reference_row = row + horizon - ROWS_PER_WEEK
        inputs = [weekly_changes[row], weekly_changes[reference_row], times[row]]
        active_columns = pooler.step(htm.encode_all(encoders, inputs))
        correction = predictor.step(active_columns, weekly_changes[row]) or 0
        forecasts[row + horizon] = values[reference_row] + correction
    return forecasts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="NAB's directory")
    parser.add_argument("--steps", type=int, default=5, help="the forecast horizon in half hours")
    parser.add_argument("--seeds", type=int, default=3, help="number of seeds")
    args = parser.parse_args()
    table = read_table(args.data / "data/realKnownCause/nyc_taxi.csv")
    times = table.parse_times("timestamp")
    values = table.parse_numbers("value")
    previous_weeks = [np.roll(values, lag * ROWS_PER_WEEK) for lag in (1, 2, 3)]
    forecasts_by_method = {
        "the latest value": [np.roll(values, args.steps)],
        "same time last week": previous_weeks[:1],
        "median of the last three weeks": [np.median(previous_weeks, axis=0)],
        "HTM": [compute_forecasts(times, values, args.steps, seed) for seed in range(args.seeds)],
    }
    halves = slice(3 * ROWS_PER_WEEK, len(values) // 2), slice(len(values) // 2, None)
    print("| Forecast | RMSE, first half | MAE | RMSE, second half | MAE |")
    for method, forecasts in forecasts_by_method.items():
        cells = [method]
        for half in halves:
            errors = (np.array(forecasts) - values)[:, half]
            cells += [f"{np.sqrt(np.mean(errors**2)):,.0f}", f"{np.abs(errors).mean():,.0f}"]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()

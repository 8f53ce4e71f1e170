"""The report's sections on recognition, scored episodes and time."""

import pandas as pd
from support.recognition import (
    TEST_PHASES,
    read_photographs,
    run_experiment,
    write_clip,
    write_experiment,
)
from support.samples import FEEDBACK, run_cli

import cortex
from cortex.report import figures, recognition


def test_report_shows_query_match_and_recall(tmp_path):
    clip = write_clip(tmp_path / "clip.mkv", read_photographs(140, 30))
    experiment = write_experiment(tmp_path / "x.toml", TEST_PHASES)
    directory = run_experiment(experiment, tmp_path / "run", "--input", clip)
    *replayed, unseen = recognition.collect_examples(directory)
    for example, step in zip(replayed, (5, 15, 25), strict=True):
        assert example.match_caption.startswith(f"clip.mkv\nframe {step},")
        assert abs(example.query_image.astype(int) - example.match_image).mean() < 5
        assert len(example.recalled_frames) == 4
    assert unseen.match_caption.startswith("not seen")
    assert run_cli("report", directory) == 0
    html = (directory / "report.html").read_text()
    for text in ("Query, match and recall", "replay: recognised", "Time by activity"):
        assert text in html
    clip.unlink()
    assert "Query, match and recall" not in cortex.Results(directory).figures()


def test_scored_episodes_have_a_table_and_a_confusion_matrix(tmp_path):
    directory = run_experiment(FEEDBACK, tmp_path / "run", "--steps=3")
    rows = [
        ("mug", "", ""),
        ("mug", "mug", "correct"),
        ("mug", "NA", "wrong"),
        ("NA", "NA", "correct"),
        ("NA", "NA", "correct"),
        ("<b>", "", "rejected"),
        ("$\\x$", "", "rejected"),
    ]
    pd.DataFrame(rows, columns=["object", "answer", "verdict"]).to_csv(directory / "episodes.csv")
    axes = figures.plot_confusion(cortex.Results(directory).episodes).axes[0]
    labels = [label.get_text() for label in axes.get_xticklabels()]
    assert labels == ["mug", "NA", "<b>", "$\\x$", "(none)"]
    expected_counts = [[1, 1, 0, 0, 0], [0, 2, 0, 0, 0], [0, 0, 0, 0, 1], [0, 0, 0, 0, 1]]
    assert axes.images[0].get_array().tolist() == expected_counts
    assert run_cli("report", directory) == 0
    html = (directory / "report.html").read_text()
    assert "Confusion matrix" in html
    assert "<td>&lt;b&gt;</td>" in html


def test_time_by_activity_has_a_bar_for_each_level():
    figure = figures.plot_run_seconds({"startup": 1.0, "compute": {"L1": 2.0, "L2": 5.0}})
    assert [bar.get_width() for bar in figure.axes[0].patches] == [1, 2, 5]

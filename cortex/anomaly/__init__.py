"""Online anomaly scores for time series."""

from cortex.anomaly.groups import TableDetector
from cortex.anomaly.joint import JointDetector, JointScores
from cortex.anomaly.series import AnomalyDetector, score_series
from cortex.models.htm import Detector, Joint

__all__ = [
    "AnomalyDetector",
    "Detector",
    "Joint",
    "JointDetector",
    "JointScores",
    "TableDetector",
    "score_series",
]

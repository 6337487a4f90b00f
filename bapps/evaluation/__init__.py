"""From rows to distances, and from distances and labels to scores."""

from bapps.evaluation.candidates import Candidate, candidate
from bapps.evaluation.choices import RowChoice, disagreements
from bapps.evaluation.distances import row_distances
from bapps.evaluation.results import Comparison, Evaluation, Score
from bapps.evaluation.run import evaluate
from bapps.evaluation.scores import score_2afc, score_jnd
from bapps.evaluation.statistics import score_with_interval

__all__ = [
    "Candidate",
    "Comparison",
    "Evaluation",
    "RowChoice",
    "Score",
    "candidate",
    "disagreements",
    "evaluate",
    "row_distances",
    "score_2afc",
    "score_jnd",
    "score_with_interval",
]

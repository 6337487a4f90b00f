"""Scoring metrics against judgments."""

from bapps.evaluation.candidates import Candidate, candidate
from bapps.evaluation.distances import row_distances
from bapps.evaluation.output import distances_csv, to_csv, to_json, to_table
from bapps.evaluation.results import Comparison, Evaluation, Score
from bapps.evaluation.run import evaluate
from bapps.evaluation.scores import score_2afc, score_jnd

__all__ = [
    "Candidate",
    "Comparison",
    "Evaluation",
    "Score",
    "candidate",
    "distances_csv",
    "evaluate",
    "row_distances",
    "score_2afc",
    "score_jnd",
    "to_csv",
    "to_json",
    "to_table",
]

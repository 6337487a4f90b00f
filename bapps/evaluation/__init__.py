"""Scoring metrics against judgments."""

from bapps.evaluation.candidates import Candidate, candidate
from bapps.evaluation.distances import row_distances
from bapps.evaluation.output import to_json, to_table, write_csv, write_distances
from bapps.evaluation.results import Comparison, Evaluation, Score
from bapps.evaluation.run import each_subset, evaluate
from bapps.evaluation.scores import score_2afc, score_jnd
from bapps.evaluation.statistics import score_with_interval

__all__ = [
    "Candidate",
    "Comparison",
    "Evaluation",
    "Score",
    "candidate",
    "each_subset",
    "evaluate",
    "row_distances",
    "score_2afc",
    "score_jnd",
    "score_with_interval",
    "to_json",
    "to_table",
    "write_csv",
    "write_distances",
]

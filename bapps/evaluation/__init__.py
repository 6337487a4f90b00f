"""Scoring metrics against judgments."""

from bapps.evaluation.scores import score_2afc, score_jnd

__all__ = ["score_2afc", "score_jnd"]

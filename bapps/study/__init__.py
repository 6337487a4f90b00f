"""Collecting people's judgments in a browser, and turning them into labels. See docs/study.md."""

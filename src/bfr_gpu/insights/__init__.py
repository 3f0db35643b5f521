"""Answers from a fitted model: what sets each cluster apart, and which rows are strange."""

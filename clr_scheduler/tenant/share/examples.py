"""Functions to run on secrets. They work on NumPy's arrays just as well."""

from typing import Any


def total(x: Any) -> Any:
    """Return the sum of all elements."""
    return x.sum()


def mean(x: Any) -> Any:
    """Return the mean of all elements."""
    return x.sum() / x.size


def variance(x: Any) -> Any:
    """Return the population variance, as NumPy does by default."""
    return mean(x * x) - mean(x) ** 2


def covariance(table: Any) -> Any:
    """Return the population covariance of each pair of columns."""
    centred = table - table.mean(axis=0)
    return centred.T @ centred / len(table)


def score(rows: Any, weights: Any, intercept: Any) -> Any:
    """Return a linear model's value for each row. The model is secret too."""
    return rows @ weights + intercept

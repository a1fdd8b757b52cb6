"""Warnings about the classes that a run lacks. Simulated and real runs give the same ones."""

from collections.abc import Collection, Sequence

from fedsentry.errors import listing


def cannot_alert(classes: Collection[str], benign: Collection[str]) -> list[str]:
    """A warning if a model of these classes has no attack score, or one that is always 0."""
    if not benign:
        return [
            "No class is known to be benign, so there is no attack score or false-alarm rate. "
            "Name it with --benign."
        ]
    if len(benign) == len(classes):
        return ["Every class is benign, so the model can never alert. Add attack rows, or check --benign."]
    return []


def untested(classes: Sequence[str], on_server: bool) -> list[str]:
    """A warning that these classes have no test rows, if there are any such."""
    if not classes:
        return []
    holder = "The server has" if on_server else "The sites that were scored have"
    return [f"{holder} no test rows of {listing(classes)}, so the scores say nothing about them."]

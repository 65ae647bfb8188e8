"""Markdown tables for the docs."""

from collections.abc import Iterable, Sequence


def format_markdown_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table of `rows` under `headings`."""
    head, *body = (f"| {' | '.join(row)} |" for row in (headings, *rows))
    return "\n".join([head, "|---" * len(headings) + "|", *body])

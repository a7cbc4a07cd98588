"""Printing Markdown tables, a row at a time, as the manual shows them."""


def print_header(*titles: str) -> None:
    """Print the start of a table.

    Args:
        titles: The title of each column.
    """
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_row(*cells: object) -> None:
    """Print one row of a table at once, since the next may take minutes.

    Args:
        cells: The value in each column. A float gets two decimals.
    """
    texts = [f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells]
    print("| " + " | ".join(texts) + " |", flush=True)

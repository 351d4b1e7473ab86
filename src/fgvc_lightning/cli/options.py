"""Argument types that several commands share."""

import argparse
from collections.abc import Callable


def count_up_to(limit: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if not (text.isdecimal() and 1 <= int(text) <= limit):
            raise argparse.ArgumentTypeError(f"must be from 1 to {limit}, got {text}")
        return int(text)

    return count

"""What a run tells its user on the way, through loguru. `logger.disable("ttport")` silences it."""

import sys
from functools import cache

from loguru import logger


def tell(message: str) -> None:
    logger.opt(depth=1).info(message)


def warn(message: str) -> None:
    logger.opt(depth=1).warning(message)


warn_once = cache(warn)


def as_plain_lines() -> None:
    """For the command line, whose errors look the same."""
    logger.remove()
    logger.add(lambda line: print(line, end="", file=sys.stderr), format="ttport: {message}", level="INFO")

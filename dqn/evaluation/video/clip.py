"""The clip that training logs of an evaluation."""

import logging

from dqn.errors import explain
from dqn.evaluation.video.encoders import encode_gif
from dqn.evaluation.video.film import Film

logger = logging.getLogger(__name__)


def clip_of(film: Film, seconds: float) -> bytes | None:
    """A GIF, or None after a warning: no run should end for want of one."""
    try:
        return encode_gif(film.pictures(enlarge=False, steady=True), seconds)
    except Exception as error:
        logger.warning("This evaluation has no clip. %s", explain(error))
        return None

"""Makes the short clip that training logs with an evaluation."""

import logging

from dqn.errors import explain
from dqn.evaluation.video.encoders import encode_gif
from dqn.evaluation.video.film import Film

logger = logging.getLogger(__name__)


def clip_of(film: Film, seconds: float) -> bytes | None:
    """Returns a GIF. A failure gives a warning and None, so that it does not end the run."""
    try:
        return encode_gif(film.pictures(enlarge=False, steady=True), seconds)
    except Exception as error:
        logger.warning("This evaluation has no clip. %s", explain(error))
        return None

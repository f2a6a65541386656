"""The keys of `dqn report`."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from dqn.settings.fields import Float, Fraction, Int, Positive, Section
from dqn.settings.keys import COMMAND, Condition

RUNS = "A folder with runs at any depth, or several as a,b."


def _listed(names: Any) -> Any:
    if isinstance(names, dict):
        return [f"{old}:{new}" for old, new in names.items()]
    return () if names is None else [names] if isinstance(names, str) else names


def _web_address(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise ValueError("should begin with https:// or http://")
    return url.rstrip("/")


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
WITH_BASELINES = Condition(lambda now: now.section.baselines, "baselines is not set")
DOWNLOADING = Condition(
    lambda now: any(name.lower().startswith("dopamine") for name in now.section.baselines),
    "baselines does not name dopamine",
)
WIDTH_IS_OPEN = Condition(lambda now: now.section.width is None, "width is set")


class ReportSettings(Section):
    runs: Annotated[str | tuple[str, ...] | None, COMMAND(RUNS)] = None
    output: Annotated[
        str | None, COMMAND("The folder for the report; null for report/ beside the runs.")
    ] = None
    scores: Annotated[
        Literal["auto", "eval", "best", "train"],
        COMMAND("What games are compared by: eval, best, train, or auto for eval if all have it."),
    ] = "auto"
    evaluation: Annotated[
        str,
        COMMAND(
            "Which evaluations count: a folder's name under evaluations/, training for those "
            "made during training, or auto for kept ones if all runs have them."
        ),
    ] = "auto"
    baselines: Annotated[
        Names,
        COMMAND(
            "Published results, as a,b: folders, files, or dopamine, dopamine_impala or "
            "dopamine_legacy to download them.",
            elsewhere="baseline",
        ),
    ] = ()
    baselines_url: Annotated[
        Annotated[str, AfterValidator(_web_address)] | None,
        COMMAND("A mirror of Dopamine's data folder; null for GitHub.", "", DOWNLOADING),
    ] = None
    variants: Annotated[
        Names,
        COMMAND(
            "The variants and baselines to show, in order, each by its name or a part of it.",
            elsewhere="agents order",
        ),
    ] = ()
    games: Annotated[
        Names, COMMAND("The games or suites to show, in order.", elsewhere="env envs")
    ] = ()
    names: Annotated[
        Names,
        COMMAND(
            "New names for variants, games and metrics, as OLD:NEW,OLD:NEW.",
            elsewhere="rename labels",
        ),
    ] = ()
    plot: Annotated[  # Hydra would take `metrics` for the config group
        Names,
        COMMAND(
            "Logged metrics to plot as well, as in Loss,Learner/QValue.", elsewhere="metric metrics"
        ),
    ] = ()
    smoothing: Annotated[
        Fraction | None,
        COMMAND(
            "The share of a run that each point of a curve averages; null for 0.05 or the "
            "baselines' window, and none in evaluation curves.",
            "fraction",
        ),
    ] = None
    max_frames: Annotated[
        Positive | None,
        COMMAND("Where curves end; null for the runs' budget. Outside Atari, steps.", "frames"),
    ] = None
    log_x: Annotated[bool, COMMAND("Give curves a logarithmic x axis.")] = False
    columns: Annotated[
        Annotated[Int, Field(ge=1, le=2)],
        COMMAND("A figure's width: 1 is 3.25 inches, and 2 is 6.75.", "columns", WIDTH_IS_OPEN),
    ] = 2
    width: Annotated[
        Annotated[Float, Field(ge=2.5, le=20)] | None,
        COMMAND("Any other width; null for that of columns.", "inches"),
    ] = None
    font: Annotated[
        str | None,
        COMMAND("A TrueType font's name or file, or serif; null for the style's or DejaVu Sans."),
    ] = None
    font_size: Annotated[
        Annotated[Float, Field(ge=4, le=24)] | None,
        COMMAND("The size of a figure's text; null for the style's or 8.", "points"),
    ] = None
    style: Annotated[Names, COMMAND("Matplotlib styles, by name or as .mplstyle files.")] = ()
    notes: Annotated[
        bool,
        COMMAND("Print how a baseline's protocol differs within figures too.", "", WITH_BASELINES),
    ] = True

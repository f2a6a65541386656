"""Writes self-contained HTML pages from the templates in `templates/`."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from dqn.support.files import write_text


def write_page(path: Path, template: str, **content: Any) -> None:
    pages = Environment(
        loader=PackageLoader("dqn.support"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    pages.filters["png"] = lambda data: f"data:image/png;base64,{base64.b64encode(data).decode()}"
    write_text(path, pages.get_template(template).render(**content))

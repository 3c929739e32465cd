"""The page's scripts and styles."""

from functools import cache
from pathlib import Path

FRONT = Path(__file__).with_name("front")


@cache
def modules() -> dict[str, str]:
    """The text of each JavaScript module, by its path under `front/`."""
    return {path.relative_to(FRONT).as_posix(): path.read_text("utf-8") for path in sorted(FRONT.rglob("*.js"))}


def views(prefix: str) -> list[str]:
    return [name for name in modules() if name.startswith(prefix)]


def style() -> str:
    return "".join((FRONT / name).read_text("utf-8") for name in ("vendor/uplot.css", "page.css"))

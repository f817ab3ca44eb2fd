"""The one design that every page shares: its layout, its styles, and how it writes counts and shares."""

from collections import Counter
from functools import cache
from typing import TYPE_CHECKING, Any

from colonnade.phrases import counted
from colonnade.theme.scales import Scale

if TYPE_CHECKING:
    from jinja2 import Environment
    from markupsafe import Markup


def render(package: str, template: str, /, **context: Any) -> "Markup":
    """Fill in one of a package's `templates/`. Those of this package are found under `theme/`."""
    from markupsafe import Markup

    return Markup(_environment(package).get_template(template).render(context))


def count(value: int) -> str:
    return f"{value:,}"


def number(value: float, *, digits: int = 12) -> str:
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded + 0.0:,.12g}"


def percent(share: float) -> str:
    """A share as 0.04%, 1.3% or 42%. It reads 0% or 100% only when it is exactly that."""
    if 0 < share < 0.0001:
        return "<0.01%"
    if 0.999 < share < 1:
        return ">99.9%"
    decimals = 2 if 0 < share < 0.00095 else 1 if 0 < share < 0.0995 or 0.99 < share < 1 else 0
    return f"{share:.{decimals}%}"


@cache
def _environment(package: str) -> "Environment":
    from jinja2 import ChoiceLoader, Environment, PackageLoader, PrefixLoader, StrictUndefined

    environment = Environment(
        loader=ChoiceLoader([PrefixLoader({"theme": PackageLoader(__name__)}), PackageLoader(package)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"count": count, "counted": counted, "number": number, "percent": percent}
    environment.filters["total"] = Counter.total
    environment.globals["Scale"] = Scale
    return environment

"""Format fractions as percentages. `static/js/format.js` does the same for the pages."""

_EXACT_DECIMALS = 7  # of a percentage; the rest is noise from summing floats


def format_percent(fraction: float, decimals: int = 1) -> str:
    """Format `fraction` as a percentage, never rounding to 0% or 100%."""
    exact = round(100 * fraction, _EXACT_DECIMALS) or 0.0  # never -0
    for precision in (decimals, 1):
        if exact in (0, 100) or round(exact, precision) not in (0, 100):
            return f"{exact:.{precision}f}%"
    if 0 < exact < 100:
        return "<0.1%" if exact < 1 else ">99.9%"
    return f"{exact:.1f}%"

"""Figures as people read them."""


def size(count: float) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= scale:
            return f"{count / scale:.{0 if count >= 100 * scale else 1}f} {unit}"
    return f"{count:.0f} B"


def show(name: str, value: object) -> str:
    """In the unit that the figure's name gives. A dash stands for the unknown."""
    if not isinstance(value, int | float):
        return "-" if value is None else str(value)
    if "_bytes" in name:
        return size(value)
    if "seconds" in name:
        return f"{value:.1f} s"
    return f"{value:.0f}%" if "_percent" in name else f"{round(value, 1):g}"

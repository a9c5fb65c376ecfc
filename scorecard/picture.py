"""The summary as one SVG."""

from html import escape

from scorecard.cells import COUNTED, Card, Grade, Tally

COLOURS = {
    Grade.RECOVERED: "#2a7ab9",
    Grade.SLOW: "#7fb2dc",
    Grade.ERROR: "#c5d9ea",
    Grade.UNTIDY: "#f0c987",
    Grade.FAILED: "#c9342b",
}
_LEFT, _TOP, _WIDTH, _HEIGHT, _BAR = 88, 78, 76, 30, 64


def _text(x: float, y: float, words: str, more: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}"{more}>{escape(words)}</text>'


def _box(x: float, y: float, width: float, height: float, grade: Grade) -> str:
    place = f'x="{x:.1f}" y="{y:g}" width="{width:.1f}" height="{height:g}"'
    return f'<rect {place} fill="{COLOURS[grade]}"/>'


def _cell(x: float, y: float, tally: Tally) -> list[str]:
    parts = [_text(x, y + 12, str(tally), "" if tally.total else ' fill="#767676"')]
    for grade, share in tally.shares:
        parts.append(_box(x, y + 16, share * _BAR, 8, grade))
        x += share * _BAR
    return parts


def draw(card: Card) -> str:
    rows = [*card.families, ""]
    width, height = _LEFT + _WIDTH * len(card.loaders), _TOP + _HEIGHT * len(rows) + 40
    width = max(width, 660)  # for the title and the key
    title = "Scenarios without wrong data, a crash, a hang, a lost Ctrl+C, damage or a real leak"
    parts = [f"<title>{title}</title>", '<rect width="100%" height="100%" fill="white"/>']
    parts.append(_text(10, 24, title, ' font-size="14"'))
    for column, loader in enumerate(card.loaders):
        x = _LEFT + column * _WIDTH
        parts.append(_text(x, 54, loader, ' font-size="11" font-weight="bold"'))
        parts.append(_text(x, 68, card.version(loader), ' font-size="10.5" fill="#767676"'))
        for row, family in enumerate(rows):
            parts += _cell(x, _TOP + row * _HEIGHT, card.tally(loader, family))
    for row, family in enumerate(rows):
        weight = "" if family else ' font-weight="bold"'
        parts.append(_text(10, _TOP + row * _HEIGHT + 19, family or "all", weight))
    rule = _TOP + _HEIGHT * (len(rows) - 1) - 2
    parts.append(f'<path d="M10 {rule}H{width - 10}" stroke="#ccc"/>')
    for place, grade in enumerate(COUNTED):
        x = _LEFT + 116 * place
        parts += [_box(x, height - 25, 10, 10, grade), _text(x + 14, height - 16, grade.value)]
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    font = 'font-family="Helvetica, Arial, sans-serif" font-size="12"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>', *parts, "</svg>\n"]
    )

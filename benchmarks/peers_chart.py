"""SVG rendering of the `benchmarks.peers` comparison, with one panel of bars per measure."""

from html import escape

_PANEL_WIDTH_PIXELS = 400
_ROW_HEIGHT_PIXELS = 24
_LABEL_WIDTH_PIXELS = 90
_MAX_BAR_WIDTH_PIXELS = 220
_HELIX_COLOR, _PEER_COLOR = "#2563eb", "#9ca3af"


def render_chart(panels: list[tuple[str, dict[str, tuple[float, str]]]]) -> str:
    """Return the SVG of `panels`, each a title and a (value, label) pair per system. Every bar starts at zero."""
    panel_height = 44 + _ROW_HEIGHT_PIXELS * max(len(bars) for _, bars in panels)
    elements = []
    for index, (title, bars) in enumerate(panels):
        x, y = 16 + index % 2 * _PANEL_WIDTH_PIXELS, 28 + index // 2 * panel_height
        bar_x, max_value = x + _LABEL_WIDTH_PIXELS, max(value for value, _ in bars.values()) or 1
        elements.append(f'<text x="{x}" y="{y}" font-weight="600">{escape(title)}</text>')
        for system, (value, label) in bars.items():
            y += _ROW_HEIGHT_PIXELS
            width = max(1, round(_MAX_BAR_WIDTH_PIXELS * value / max_value))
            color = _HELIX_COLOR if system == "Helix" else _PEER_COLOR
            elements += [
                f'<text x="{x}" y="{y}">{escape(system)}</text>',
                f'<rect x="{bar_x}" y="{y - 13}" width="{width}" height="17" rx="2" fill="{color}"/>',
                f'<text x="{bar_x + width + 6}" y="{y}">{escape(label)}</text>',
            ]
    size = f'width="{2 * _PANEL_WIDTH_PIXELS + 16}" height="{-(-len(panels) // 2) * panel_height + 12}"'
    svg_tag = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#111827">'
    return "\n".join([svg_tag, f'<rect {size} fill="white"/>', *elements, "</svg>", ""])

"""The chart of docs/performance.md."""

from typing import Any

LEFT, WIDTH, ROW = 190, 420, 30


def throughput(figures: list[dict[str, Any]]) -> str:
    rates = {f["name"].partition(": ")[2]: f["value"] for f in figures if f["unit"] == "turns/s"}
    del rates["floor"]
    parts = ['<text x="16" y="26" font-weight="bold">Durable turns a second, 100 conversations at once</text>']
    for row, (name, rate) in enumerate(sorted(rates.items(), key=lambda item: -item[1])):
        y, length = 44 + row * ROW, WIDTH * rate / max(rates.values())
        colour = "#2563eb" if name == "infinity" else "#94a3b8"
        parts += [
            f'<text x="{LEFT - 10}" y="{y + 16}" text-anchor="end">{name}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="22" rx="3" fill="{colour}"/>',
            f'<text x="{LEFT + length + 8:.0f}" y="{y + 16}">{rate:,.0f}</text>',
        ]
    size = f'width="{LEFT + WIDTH + 70}" height="{52 + len(rates) * ROW}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14" fill="#0f172a">'
    return "\n".join([head, f'<rect {size} rx="6" fill="white"/>', *parts, "</svg>\n"])

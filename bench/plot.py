"""Draw the scores of compare.py: a line for each group, with a dot for each of its rows."""

import math
import statistics
from pathlib import Path
from xml.etree import ElementTree

WIDTH, LEFT_MARGIN, RIGHT_MARGIN, TOP_MARGIN, LINE_HEIGHT = 760, 120, 20, 40, 30
FASTER_COLOR, SLOWER_COLOR = "#1f6fb2", "#c0392b"


def write_plot(path: Path, scores: dict[str, dict[str, float]]) -> None:
    all_scores = [score for rows in scores.values() for score in rows.values()]
    min_exponent, max_exponent = (
        math.floor(math.log2(min(1, *all_scores) * 0.9)),
        math.ceil(math.log2(max(2, *all_scores))),
    )
    bottom = TOP_MARGIN + LINE_HEIGHT * len(scores)
    size = {"width": str(WIDTH), "height": str(bottom + LINE_HEIGHT)}
    font = {"font-family": "sans-serif", "font-size": "13"}
    svg = ElementTree.Element("svg", {"xmlns": "http://www.w3.org/2000/svg", **size, **font})

    def add_element(tag: str, text: str = "", **attributes: object) -> None:
        svg_attributes = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
        ElementTree.SubElement(svg, tag, svg_attributes).text = text

    def get_x(score: float) -> int:
        return round(
            LEFT_MARGIN
            + (math.log2(score) - min_exponent)
            / (max_exponent - min_exponent)
            * (WIDTH - LEFT_MARGIN - RIGHT_MARGIN)
        )

    add_element("rect", width="100%", height="100%", fill="white")
    title = "The best peer's time over Tutti's: a dot for each row, and a bar at the group's score"
    add_element("text", title, x=LEFT_MARGIN, y=TOP_MARGIN / 2)
    for score in (2.0**power for power in range(min_exponent, max_exponent + 1)):
        x = get_x(score)
        add_element(
            "line", x1=x, x2=x, y1=TOP_MARGIN, y2=bottom, stroke="black" if score == 1 else "#ddd"
        )
        add_element("text", f"{score:g}x", x=x, y=bottom + 18, text_anchor="middle")
    for index, (group, rows) in enumerate(scores.items()):
        y = TOP_MARGIN + LINE_HEIGHT * index + LINE_HEIGHT // 2
        add_element("text", group, x=LEFT_MARGIN - 10, y=y + 4, text_anchor="end")
        for score in rows.values():
            color = FASTER_COLOR if score >= 1 else SLOWER_COLOR
            add_element("circle", cx=get_x(score), cy=y, r=5, fill=color, fill_opacity=0.5)
        add_element(
            "rect",
            x=get_x(statistics.geometric_mean(rows.values())) - 1,
            y=y - 11,
            width=3,
            height=22,
        )
    ElementTree.indent(svg, "")
    ElementTree.ElementTree(svg).write(path, encoding="unicode")

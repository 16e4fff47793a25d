"""The report: one HTML file that opens offline, and each of its figures as PNG and PDF."""

import base64
import io
import re
import zlib
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import jinja2

from turnprobe.analysis.asr import figures as asr
from turnprobe.analysis.asr import summaries as asr_summaries
from turnprobe.analysis.report import summaries
from turnprobe.analysis.report.answer import answer, live_points
from turnprobe.analysis.report.figures import curves, example, reconstruction, similarity, streaming, style
from turnprobe.analysis.report.figures.style import Drawing
from turnprobe.analysis.report.summaries import Summary
from turnprobe.analysis.tables import Results

_ASR_TITLES = {
    "film": "A side input against a null control",
    "delta": "Delta embeddings",
    "nonverbal": "Non-verbal sounds",
    "scored": "Another system",
}
_DOTS_PER_INCH = 150


@dataclass(frozen=True)
class _Picture:
    png: str
    caption: str
    width: int


@dataclass
class _Page:
    sections: list[tuple[str, list[_Picture | Summary]]] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)

    def add(self, title: str, *items: Drawing | Summary | None, suffix: str = "") -> None:
        shown = [self._saved(item, suffix) if isinstance(item, Drawing) else item for item in items if item]
        if shown:
            self.sections.append((title, shown))

    def rendered(self, template: str, **values: object) -> tuple[str, dict[str, bytes]]:
        loader = jinja2.FileSystemLoader(Path(__file__).parent)
        templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
        return templates.get_template(template).render(sections=self.sections, **values), self.files

    def _saved(self, drawing: Drawing, suffix: str) -> _Picture:
        drawing.settle_layout()
        for kind, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
            content = io.BytesIO()
            drawing.figure.savefig(content, format=kind, dpi=_DOTS_PER_INCH, metadata=metadata)
            self.files[f"{drawing.name}{suffix}.{kind}"] = content.getvalue()
        png = base64.b64encode(self.files[f"{drawing.name}{suffix}.png"]).decode()
        return _Picture(png, drawing.how_to_read, round(100 * drawing.figure.get_figwidth()))


def build_report(results: Results) -> tuple[str, dict[str, bytes]]:
    """Return the page, and the figures' contents by file name."""
    if "asr" in results.manifest:
        return _asr_report(results)
    page = _Page()
    answers = []
    with style.applied():
        for added in results.added_streams():
            page.add(
                f"Streaming beside offline: {added}",
                summaries.readings_summary(results, added),
                streaming.readings_side_by_side(results, added),
                suffix=_suffix(added),
            )
        page.add("The audit", streaming.audit_by_depth(results), summaries.audit_summary(results))
        page.add("Endpointing", streaming.endpoint_tradeoff(results), summaries.endpoint_summary(results))
        for added in results.added_streams():
            for reading in results.readings(added):
                answers.append((added, reading, answer(results, added, reading)))
                page.add(
                    f"What {added} adds at each layer: the {reading} reading",
                    summaries.curve_summary(results, added, reading),
                    curves.auc_by_depth(results, added, reading),
                    curves.bits_by_depth(results, added, reading),
                    summaries.false_alarm_summary(results, added, reading),
                    summaries.collar_summary(results, added, reading),
                    suffix=_suffix(added, reading),
                )
        page.add("Comparisons", *summaries.comparison_summaries(results))
        page.add("By group", curves.gain_by_group(results), *summaries.group_summaries(results))
        page.add("Baselines", summaries.baseline_summary(results))
        page.add(
            "How much prosody each layer holds",
            reconstruction.r2_by_depth(results),
            reconstruction.r2_map(results),
            summaries.control_summary(results),
        )
        for added, reading in product(results.added_streams(), ("streaming", "offline")):
            page.add(
                f"{added}, feature by feature: the {reading} reading",
                reconstruction.feature_scatter(results, added, reading),
                *(summaries.selection_summaries(results, added) if reading == "offline" else ()),
                suffix=_suffix(added, reading),
            )
        page.add("Similarity", similarity.similarity_to_prosody(results), similarity.similarity_maps(results))
        page.add("One cut", example.example_cut(results))

    shown = [(added, reading, points) for added, reading, points in answers if points]
    return page.rendered(
        "report.html", answers=shown, live=live_points(results), target=results.target, **results.manifest
    )


def _asr_report(results: Results) -> tuple[str, dict[str, bytes]]:
    page, experiments = _Page(), sorted(results.manifest["asr"], key=_in_order_of_size)
    first_delta = next((name for name in experiments if name.startswith("delta")), None)
    with style.applied():
        for name in experiments:
            drawn = [asr.contrast_intervals, asr.rho_by_layer, asr.tag_counts, asr.f1_by_tag]
            if name == first_delta:
                drawn.append(asr.cca_by_layer)
            title = f"{_ASR_TITLES[name.partition('_')[0]]}: {name}"
            page.add(
                title, *asr_summaries.tables(results, name), *(draw(results, name) for draw in drawn), suffix=f"_{name}"
            )
    answers = [(name, asr_summaries.answer(results, name)) for name in experiments]
    return page.rendered("asr_report.html", answers=answers, **results.manifest)


def _in_order_of_size(experiment: str) -> tuple[int, float]:
    hours = re.fullmatch(r"delta_(.+)h", experiment)
    return list(_ASR_TITLES).index(experiment.partition("_")[0]), float(hours[1] if hours else "inf")


def _suffix(added: str, reading: str = "offline") -> str:
    """Tell the files of one added stream and reading from another's."""
    plain = re.sub(r"[^\w.-]", "_", added)
    name = plain if plain == added else f"{plain}_{zlib.crc32(added.encode()) % 0x10000:04x}"
    suffix = "" if added == "prosody" else f"_{name}"
    return suffix if reading == "offline" else f"{suffix}_{reading}"

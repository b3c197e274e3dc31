import base64
import math
import os
import re
import shutil
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pytest

import energy
from energy import analysis
from energy.power.trace import Trace
from energy.report import html
from energy.report.plots.trace import MOST_POINTS, ShadedInterval, plot_trace

HOSTILE = '_$\\oops{$ <script>alert(1)</script> "&\x1b 模型'


def words(plot):
    texts = [*plot.texts, *(text for legend in plot.legends for text in legend.get_texts())]
    return " ".join(" ".join(text.get_text() for text in texts).split())


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def images(self):
        return [attrs["src"] for tag, attrs in self.tags if tag == "img"]


def test_the_energy_plot_draws_the_tables_figures_with_unit_and_boundary(table):
    results = table(batch=[1, 1, 2, 2], j_per_token=[0.39, 0.41, 0.2, 0.2], boundary="gpu")
    plot = analysis.plot_energy(results)
    (axes,) = plot.axes
    assert axes.lines[0].get_xydata() == pytest.approx(np.array([[1, 400], [2, 200]]))
    bar = axes.collections[-1].get_segments()[0]
    assert bar[:, 1] == pytest.approx([400 - 127.06, 400 + 127.06], abs=0.01)  # t(1) is 12.706
    assert axes.get_ylabel() == "Energy per token (mJ)"
    assert "the GPU board with its memory, not the host (gpu)" in words(plot)


def test_tokens_and_images_share_a_plot_only_as_shares(table):
    decode = table(batch=[1, 8], j_per_token=[0.4, 0.1], workload="decode")
    cnn = table(batch=[1, 8], j_per_token=[5, 4.5], workload="classify")
    lines = analysis.plot_energy(decode, cnn).axes[0].lines
    assert [line.get_ydata()[-1] for line in lines] == pytest.approx([25, 90])


def test_a_prediction_is_hollow_and_joined_to_nothing():
    plot = analysis.plot_energy(analysis.predict(energy.load("h100-llama3.1-8b"), [2048]))
    real, guessed = plot.axes[0].lines
    assert (max(real.get_xdata()), list(guessed.get_xdata())) == (768, [2048])
    assert (guessed.get_markerfacecolor(), guessed.get_linestyle()) == ("white", "None")
    assert "Hollow: predicted" in words(plot)


def test_a_savings_interval_is_shown_whole_however_wide(table):
    results = table(batch=[1, 1, 2, 2], j_per_token=[1, 1, 0.8, 1.1])
    low, high = analysis.plot_savings(results).axes[0].get_ylim()
    assert low < results["saving_pct_lo"][1] < 0 < results["saving_pct_hi"][1] < high


def test_a_plot_of_three_runs_names_what_they_share_and_what_differs(table):
    common = {"batch": [1], "j_per_token": 1, "model": "m"}
    runs = [table(run_id=b, boundary=b, engine=b[0], **common) for b in ("gpu", "chip", "wall")]
    text = words(analysis.plot_energy(*runs))
    for part in ("All: m.", "Not like for like", "engine (g, c, w)", "chip (chip)"):
        assert part in text


@pytest.mark.parametrize("draw", ["plot_energy", "plot_gap"])
def test_a_comparisons_plot_names_what_differs(draw):
    runs = energy.load("m5-pro-qwen2.5-7b-system"), energy.load("8xb200-llama2-70b")
    plot = getattr(analysis, draw)(*runs)
    text = " ".join([words(plot), *(label.get_text() for label in plot.axes[0].get_yticklabels())])
    for part in ("Not like for like", "wall", "workload (decode, serve)", "precision (Q4_0, fp4)"):
        assert part in text
    assert "measured by others" in text and "Data: Spliced and MLCommons." in text
    assert text.count("8xb200-llama2-70b") == 1
    assert plot.texts[-1].get_text().count("\n") < 7  # the notes


@pytest.mark.parametrize("draw", ["plot_energy", "plot_savings", "plot_power", "plot_latency"])
def test_an_estimate_is_marked_on_every_plot(table, draw):
    guess = table(batch=[1, 2], tokens_per_s=[1, 2], power_w=3, flags="estimated")
    assert "ESTIMATED" in words(getattr(analysis, draw)(guess))


def test_plotting_leaves_the_callers_style_alone(table):
    before = dict(mpl.rcParams)
    assert analysis.plot_power(table(batch=[1], tokens_per_s=[1]))._repr_png_()[1:4] == b"PNG"
    assert dict(mpl.rcParams) == before


def test_a_long_trace_is_thinned_without_losing_its_spike():
    watts = np.full(200_000, 50.0)
    watts[123_457] = 900
    trace = Trace(1000 + np.arange(len(watts)) / 100, watts)
    (line,) = (
        plot_trace({"gpu": trace}, [ShadedInterval(1100, 1200, "8")], origin_s=1000).axes[0].lines
    )
    assert len(line.get_xdata()) <= MOST_POINTS
    assert line.get_xydata()[line.get_ydata().argmax()] == pytest.approx([1234.57, 900])


@pytest.mark.parametrize(
    ("name", "kind", "start"),
    [("p.PNG", "trace", b"\x89PNG"), ("p.svg", "savings", b"<?xml"), ("p.pdf", "power", b"%PDF")],
)
def test_the_ending_picks_the_format(said, folder, tmp_path, name, kind, start):
    said("report", folder, "--plot", name, "--kind", kind)
    assert (tmp_path / name).read_bytes().startswith(start)


def test_a_plot_that_lacks_its_columns_says_which(cli, csv_file, tmp_path):
    path = csv_file(batch=[1, 2], tokens_per_s=[1, 2])
    done = cli("report", path, "--plot", "p.png", "--kind", "roofline")
    assert done.returncode == 1
    assert "needs bandwidth_gb_s" in done.stderr
    assert cli("report", path, "--plot", "p.png").returncode == 0  # speed is still there to draw
    assert (tmp_path / "p.png").exists()


@pytest.mark.parametrize("command", ["report", "compare"])
def test_the_page_is_self_contained_and_keeps_names_as_text(said, csv_file, tmp_path, command):
    names = dict.fromkeys(("run_id", "device", "model", "engine", "source"), HOSTILE)
    path = csv_file(batch=[1, 2], tokens_per_s=[1, 2], power_w=3, weight_bytes=9, **names)
    said(command, *[path] * (1 + (command == "compare")), "--html", "page.html")
    found = Page(tmp_path / "page.html")
    assert "<script>alert(1)</script>" in found.text
    assert not {tag for tag, _ in found.tags} & {"script", "link", "a", "iframe"}
    assert len(found.images()) >= 4
    for source in found.images():
        ElementTree.fromstring(base64.b64decode(source.removeprefix("data:image/svg+xml;base64,")))


def test_a_run_leaves_a_page_with_the_findings_first(folder):
    text = (folder / "report.html").read_text(encoding="utf-8")
    headings = [name for name in re.findall("<h2>(.*?)</h2>", text) if name != "Flags"]
    assert headings == ["Results", "Plots", "Details", "What ran", "Method"]
    assert text.index("Wh for a 500-token answer") < text.index("<table") < text.index("<img")
    assert "Raw power readings" in text
    assert "&lt;b&gt;mine" in text
    assert str(folder.parent) not in text


@pytest.mark.usefixtures("real_pages", "no_plots")
def test_a_page_from_before_a_resume_is_replaced_and_a_current_one_kept(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    path = copy / "report.html"
    path.write_text("old</html>")
    html.write_run_page(copy, energy.load(copy))
    assert path.read_text() == "old</html>"
    os.utime(path, (1e9, 1e9))
    html.write_run_page(copy, energy.load(copy))
    assert "Results" in path.read_text(encoding="utf-8")


@pytest.mark.usefixtures("real_pages", "no_plots")
def test_a_page_that_cannot_be_written_does_not_fail_the_run(folder, tmp_path, caplog):
    copy = shutil.copytree(folder, tmp_path / "copy", ignore=shutil.ignore_patterns("*.html"))
    (copy / "report.html").mkdir()
    html.write_run_page(copy, energy.load(copy))
    assert "report.html was not written" in caplog.text


def test_a_latency_label_is_nearer_to_its_own_point_than_to_any_other(table):
    speeds = [100, 196, 300, 400]  # batch 2 lies just where a label of batch 1 would go
    run = table(batch=[1, 2, 4, 8], tokens_per_s=speeds, j_per_token=[1, 1.04, 0.5, 0.3])
    figure = analysis.plot_latency(run)
    figure.draw_without_rendering()
    axes = figure.axes[0]
    points = dict(zip("1248", axes.transData.transform(axes.lines[0].get_xydata()), strict=True))
    labels = {t.get_text(): t.get_window_extent().get_points().mean(axis=0) for t in axes.texts}
    assert points.keys() <= labels.keys()
    for name in points:
        assert min(points, key=lambda other: math.dist(points[other], labels[name])) == name


def test_an_interval_is_drawn_over_its_own_time_and_a_gap_is_not():
    trace = Trace(*np.array([[10.0, 12, 30], [5, 6, 7], [10, 2, 4]]))
    (line,) = plot_trace({"plug": trace}).axes[0].lines
    np.testing.assert_equal(line.get_xdata(), [0, 10, 10, 12, np.nan, 26, 30])
    np.testing.assert_equal(line.get_ydata(), [5, 5, 6, 6, np.nan, 7, 7])

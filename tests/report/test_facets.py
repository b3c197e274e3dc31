import re

import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from energy import analysis
from energy.errors import UsageError
from energy.flags import DESCRIBES, FLAGS, Flag
from energy.results.savings import summarise

PLOTS = [name for name in analysis.__all__ if name.startswith("plot")]


def words(figure):
    return " ".join(" ".join(text.get_text() for text in figure.findobj(Text)).split())


@pytest.fixture(scope="module")
def two(table):
    rounds = {"batch": [1, 1, 2, 2], "model": "m", "boundary": "gpu", "weight_bytes": 1e9}
    rounds |= {"tokens_per_s": [10, 10, 19, 19], "bandwidth_gb_s": 100, "flags": "estimated"}
    rounds |= {"new_tokens": 8, "idle_w": 20}
    a = table(run_id="a", precision="bf16", power_w=[200, 210, 200, 210], **rounds)
    return a, table(run_id="b", precision="_$\\x{$", power_w=[201, 211, 201, 211], **rounds)


def test_18_runs_make_one_figure_whose_points_are_the_tables(study_rounds):
    runs = summarise(study_rounds())
    figure = analysis.plot(runs, hue="precision", col="model", row="prompt_tokens")
    assert [len(axes.lines) for axes in figure.axes] == [3] * 6
    cells = analysis.table(
        runs, where={"model": "*7B*", "prompt_tokens": 2048, "precision": "int4"}
    )
    assert figure.axes[-1].lines[-1].get_ydata() == pytest.approx(1e3 * cells["value"].to_numpy())
    bars = figure.axes[-1].collections[-1].get_segments()
    assert [bar[1, 1] for bar in bars] == pytest.approx(1e3 * cells["value_hi"].to_numpy())
    assert "SIMULATED" in words(figure)


def test_overlapping_bars_are_set_apart_and_lines_differ_without_colour(two):
    one, other = analysis.plot(*two).axes[0].lines
    assert other.get_transform().transform((1, 1))[0] > one.get_transform().transform((1, 1))[0] + 2
    assert one.get_marker() != other.get_marker()
    assert one.get_linestyle() != other.get_linestyle()


def test_only_a_point_that_overlaps_another_leaves_its_x(table):
    rounds = {"batch": [1, 1, 512, 512], "tokens_per_s": 100}
    a = table(run_id="a", precision="bf16", power_w=[200, 202, 50.0, 50.1], **rounds)
    b = table(run_id="b", precision="int4", power_w=[201, 203, 52.0, 52.1], **rounds)
    axes = analysis.plot(a, b).axes[0]
    axes.figure.draw_without_rendering()
    for line in axes.lines:
        drawn, true = (
            t.transform(line.get_xydata()) for t in (line.get_transform(), axes.transData)
        )
        assert abs(drawn[0, 0] - true[0, 0]) > 1
        assert drawn[1].tolist() == pytest.approx(true[1].tolist())


@pytest.mark.parametrize("ending", ["png", "svg", "pdf"])
def test_a_caption_follows_its_figure_until_it_is_edited(cli, two, tmp_path, ending):
    two[0].to_csv("a.csv", index=False)
    caption, new = tmp_path / "f.caption.txt", tmp_path / "f.caption.txt.new"

    def plot(y):
        return cli("plot", "a.csv", "--y", y, "--paper", "--dpi", 30, "--out", f"f.{ending}").stderr

    plot("j_per_token"), plot("power_w")
    assert caption.read_text(encoding="utf-8").startswith("Power")
    caption.write_text("Mine.")
    assert "Kept your edited" in plot("power_w") and not new.exists()
    assert "out of date" in plot("j_per_token")
    assert (caption.read_text(), new.read_text(encoding="utf-8")[:6]) == ("Mine.", "Energy")


def test_a_paper_figure_fits_a_column_in_truetype_with_its_caption_beside_it(said, two, tmp_path):
    for run, name in zip(two, "ab", strict=True):
        run.to_csv(f"{name}.csv", index=False)
    said("plot", "a.csv", "b.csv", "--paper", "--out", "figure.pdf")
    pdf = (tmp_path / "figure.pdf").read_bytes()
    assert float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", pdf)[1]) == pytest.approx(3.3 * 72)
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf
    caption = (tmp_path / "figure.caption.txt").read_text(encoding="utf-8")
    assert caption.startswith("Energy per token against batch size. m. 8 new tokens. Covers the")
    assert "Energy is estimated from CPU time" in caption


def test_a_paper_figure_keeps_only_the_marks_of_origin(two):
    text = words(analysis.plot(two[0], two[1].assign(flags="", boundary="wall"), paper=True))
    assert "bf16 (ESTIMATED, not measured; gpu)" in text
    assert "_$\\x{$ (wall)" in text
    assert "against" not in text


def test_size_and_dpi_set_the_pixels(said, csv_file, tmp_path):
    path = csv_file(batch=[1, 2], j_per_token=[2, 1])
    said("plot", path, "--size", "12.7x7.62cm", "--dpi", 40, "--out", "f.png")
    header = (tmp_path / "f.png").read_bytes()
    assert [int.from_bytes(header[at : at + 4]) for at in (16, 20)] == [200, 120]


def test_one_line_never_joins_unlike_runs(two):
    with pytest.raises(UsageError, match="Add precision to --hue"):
        analysis.plot(two[0][:1], two[1][1:], hue="model")


@pytest.mark.parametrize("name", PLOTS)
def test_every_plot_draws_on_the_callers_axes_and_keeps_the_estimate_marked(two, name):
    figure = Figure()
    mine, other = figure.subplots(2)
    assert getattr(analysis, name)(*two[: 2 if name == "plot_gap" else 1], ax=mine) is figure
    assert (mine.has_data(), other.has_data(), figure.texts) == (True, False, [])
    assert "ESTIMATED" in words(mine)


@pytest.fixture
def newly_flagged(two, monkeypatch):
    monkeypatch.setitem(FLAGS, "new", Flag(DESCRIBES, "It is new.", "", mark="NEW MARK"))
    return [run.assign(flags="new") for run in two]


@pytest.mark.parametrize("name", PLOTS)
def test_a_new_flags_mark_is_on_every_plot(newly_flagged, name):
    runs = newly_flagged[: 1 if name == "plot_roofline" else 2]
    assert "NEW MARK" in words(getattr(analysis, name)(*runs))


def test_a_new_flag_is_in_every_report_and_table(said, newly_flagged, tmp_path):
    newly_flagged[0].to_csv(path := tmp_path / "a.csv", index=False)
    assert "NEW MARK" in said("report", path)
    assert "NEW MARK" in said("compare", path, path)
    for command in (("table", path), ("roofline", path), ("report", path, "--methods")):
        assert "It is new" in said(*command)


def test_a_mark_of_some_points_stays_in_their_panel(two):
    partly = two[0].assign(flags=["estimated", "estimated;wrong_device"])
    axes = Figure().subplots()
    analysis.plot(partly, ax=axes)
    assert [text.get_text() for text in axes.texts] == [
        "ESTIMATED, not measured",
        "\npartly wrong device metered",
    ]


def test_millijoules_are_not_added_to_axes_in_joules(two, table):
    axes = Figure().subplots()
    analysis.plot_energy(two[0], ax=axes)
    with pytest.raises(UsageError, match="one call"):
        analysis.plot_energy(table(batch=[1], j_per_token=0.01), ax=axes)
    assert len(axes.lines) == 1


@pytest.mark.parametrize(
    "arguments", [("--out", "f.csv"), ("--size", "big"), ("--size", "99x3"), ("--dpi", 0)]
)
def test_wrong_options_are_named(cli, csv_file, arguments):
    done = cli("plot", csv_file(batch=[1], j_per_token=1), "--out", "f.png", *arguments)
    assert done.returncode == 2
    assert arguments[0] in done.stderr

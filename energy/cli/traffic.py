"""Handing over what a watch found, for `energy watch` and `energy report` alike."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from energy.cli.options import FileGroup, Format
from energy.cli.results import show, write_files
from energy.findings.cost import Tariff, with_costs
from energy.report.html import write_watch_page
from energy.report.text.traffic import fit_lines, summarise_watch
from energy.results.formats import to_csv
from energy.results.rows import flags_of, known, table_of
from energy.store.files import replace_file
from energy.store.folder import RESULTS
from energy.watch.cost_model import TERMS
from energy.watch.usage import Findings, Totals, Usage


def show_watch(
    findings: Findings,
    folder: Path,
    tariff: Tariff | None,
    files: FileGroup,
    output: Format,
    keep: bool = False,
) -> None:
    """With `keep`, the folder gets its results and its page."""
    summary, results = summarise_watch(findings, tariff), table_of(findings.rows)
    rows = with_costs(results, tariff) if tariff else results
    show(summary, rows, output, folder, **_document(findings, tariff or Tariff()))
    if keep:
        replace_file(folder / RESULTS, to_csv(results))
        write_watch_page(folder, findings, summary)
    if files.plot or files.html:
        from energy.report.plots.traffic import watch_plots  # seaborn is slow to load

        write_files(files, summary, watch_plots(findings), findings.described, {})


def _document(findings: Findings, tariff: Tariff) -> dict[str, Any]:
    """Of several set-ups, the totals are their sums, and only each has a cost model."""
    each = [_of_usage(usage, tariff) for usage in findings.usages]
    flags = flags_of(*(usage.constant for usage in findings.usages))
    whole = each[0] if len(each) == 1 else {"cost_model": dict.fromkeys(each[0]["cost_model"])}
    gaps = [{"cause": c, "count": n, "seconds": s} for c, (n, s) in findings.gaps.items()]
    return (
        whole
        | _of_totals(findings.totals, flags, tariff)
        | {
            "setups": each,
            "gaps": gaps,
            "notes": [*findings.notes, *whole.get("notes", ())],
        }
    )


def _of_totals(totals: Totals, flags: set[str], tariff: Tariff) -> dict[str, Any]:
    amounts = {n: None if "estimated" in flags else v for n, v in totals.bill(tariff).items()}
    counts = {n: round(v) for n, v in asdict(totals).items() if n.endswith("_tokens") and known(v)}
    return asdict(totals) | counts | {"j_per_token": totals.j_per_token, **amounts, "flags": flags}


def _of_usage(usage: Usage, tariff: Tariff) -> dict[str, Any]:
    model, row = usage.model, usage.constant
    terms = {"idle_w": usage.idle_w} | {key: model.terms.get(name) for name, key in TERMS.items()}
    cost_model = {
        key + end: term and term[place]
        for key, term in terms.items()
        for place, end in enumerate(("", "_lo", "_hi"))
    }
    cost_model |= {
        "held_out_error_pct": model.held_out_pct,
        "constant_watts_error_pct": model.constant_watts_pct,
        "constant_j_per_token_error_pct": model.constant_j_per_token_pct,
    }
    notes = [f"{label}: {text}" for label, text in fit_lines(usage)]
    if not known(usage.idle_w.value):
        notes.append("Idle power is not known, so idle_j is 0 and its share stays in output_j.")
    if "computed_tokens" not in model.terms:
        notes.append(
            "The prompts' share is not resolved, so prompt_j is 0 and it stays in output_j."
        )
    return {
        **{name: row[name] or None for name in ("run_id", "model", "device", "meter", "boundary")},
        **_of_totals(usage.totals, flags_of(row), tariff),
        "cost_model": cost_model,
        "seconds_by_batch": usage.seconds_by_size,
        "attribution": usage.attributed and usage.attributed._asdict(),
        "notes": notes,
    }

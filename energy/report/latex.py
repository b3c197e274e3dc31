"""Tables and references as LaTeX, in which the users' text stays text."""

import re

from energy.report.text.methods import Methods
from energy.report.text.pivot import Entry, Pivot, without_repeats
from energy.words import plain

_LATEX = {
    **{char: "\\" + char for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*"},  # after a row's end they would be its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\texttt{\char18}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "÷": r"$\div$",
    "–": "--",
}
_TYPESET = re.compile(r"[ -~À-ÏÑ-Ýß-ïñ-ýÿ]")  # what every TeX has letters for


def latex_text(text: str) -> str:
    unjoined = re.sub(r"-(?=-)", "-\0", plain(text))
    return "".join(map(_latex_character, unjoined))


def _latex_character(char: str) -> str:
    if char == "\0":
        return "{}"
    if char in _LATEX or _TYPESET.match(char):
        return _LATEX.get(char, char)
    # pdfLaTeX stops at a letter that it lacks; XeLaTeX and LuaLaTeX define \Umathchar.
    return rf"\ifdefined\Umathchar {char}\else{{[U+{ord(char):04X}]}}\fi{{}}"


def as_latex(table: Pivot) -> str:
    """It needs only booktabs. A figure and its interval are two columns, so that both align."""
    left, across = len(table.label_headers), len(table.headers)
    places = [max(_decimals(row[i]) for row in table.entries) for i in range(across)]
    lines = [
        r"% Needs \usepackage{booktabs}",
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{latex_text(table.caption)}}}\smallskip",
        rf"\begin{{tabular}}{{{'l' * left}{'r@{}l' * across}}}",
        r"\toprule",
    ]
    if table.spanner:
        spanner = rf"\multicolumn{{{2 * across}}}{{c}}{{{latex_text(table.spanner)}}}"
        lines += [_row([""] * left + [spanner]), rf"\cmidrule(l){{{left + 1}-{left + 2 * across}}}"]
    headers = [rf"\multicolumn{{2}}{{c}}{{{_latex_label(header)}}}" for header in table.headers]
    lines += [_row([*map(latex_text, table.label_headers), *headers]), r"\midrule"]
    for place, (label, entries) in enumerate(zip(table.labels, table.entries, strict=True)):
        shown = without_repeats(table.labels, place)
        if place and left > 1 and shown[0] is label[0]:
            lines.append(r"\addlinespace")
        lines.append(_row([*map(_latex_label, shown), *map(_latex_figure, entries, places)]))
    lines += [r"\bottomrule", r"\end{tabular}"]
    if table.notes:
        notes = [f"{_superscript(mark)}{latex_text(text)}" for mark, text in table.notes]
        lines += [r"\par\smallskip", r"\parbox{\linewidth}{\footnotesize", *notes, "}"]
    return "\n".join([*lines, r"\end{table}", ""])


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _superscript(marks: str) -> str:
    return rf"\textsuperscript{{{marks}}}" if marks else ""


def _latex_label(entry: Entry) -> str:
    return latex_text(entry.text) + _superscript(entry.marks)


def _decimals(entry: Entry) -> int:
    return len(entry.text.rstrip("×").partition(".")[2])


def _latex_figure(entry: Entry, places: int) -> str:
    """Unseen digits put the decimal points above each other."""
    if entry == Entry():
        return r"\multicolumn{2}{c}{--}"
    number, own = entry.text.rstrip("×"), _decimals(entry)
    unseen = ("." if places and not own else "") + "0" * (places - own)
    padding = rf"\phantom{{{unseen}}}" if unseen else ""
    times = r"$\times$" if entry.text.endswith("×") else ""
    interval = rf"\,{_signed(entry.interval)}".replace(" ", r"\,") if entry.interval else ""
    return f"{_signed(number)}{padding} & {times}{interval}{_superscript(entry.marks)}"


def _signed(figures: str) -> str:
    return re.sub(r"(?<!e)-(?=\d)", "$-$", figures).replace("±", r"$\pm$").replace("–", "--")


def as_bibtex(methods: Methods) -> str:
    entries = []
    for key, fields in methods.references.items():
        # The inner braces keep a title's capitals, and an organisation's name in one piece.
        texts = {name: latex_text(text) for name, text in fields.items() if text}
        texts |= {name: f"{{{texts[name]}}}" for name in ("author", "title")}
        lines = [f"  {name} = {{{text}}}," for name, text in texts.items()]
        entries.append("\n".join([f"@misc{{{key},", *lines, "}"]))
    return "\n\n".join(entries)


def paragraph_as_latex(methods: Methods) -> str:
    text = latex_text(methods.paragraph)
    for key in methods.references:
        text = text.replace(latex_text(f" [{key}]"), rf"~\cite{{{key}}}")
    return text

"""Whether two starts of a run have the same settings. A resume and a study both ask here."""

from collections.abc import Container, Mapping

from energy.settings import Settings
from energy.settings.options import OPTIONS, as_text, option_name

Values = Mapping[str, object]  # by option; one that is left out is at its default


def fixed(values: Values) -> Values:
    """Those that must stay as the run began. So must one that only a later release knows."""
    free = {name for name, option in OPTIONS.items() if option.may_change}
    return {name: value for name, value in values.items() if name not in free}


def changed(was: Values, now: Values) -> list[str]:
    return sorted(name for name in was.keys() | now.keys() if was.get(name) != now.get(name))


def describe_changes(was: Values, now: Values, digested: Container[str] = ()) -> str:
    """Completes "It was begun with ...". Empty if nothing has changed."""
    return "; ".join(
        f"another {option_name(name)}"
        if name in digested or name not in OPTIONS
        else f"{option_name(name)} {_shown(name, was)}, not {_shown(name, now)}"
        for name in changed(was, now)
    )


def _shown(name: str, values: Values) -> str:
    value = values.get(name, getattr(Settings, name))
    return as_text(value) or ("auto" if name == "batch" else "unset")

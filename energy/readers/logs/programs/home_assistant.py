"""Home Assistant's history, which has a row for each change of an entity's state."""

from energy.readers.logs.formats import LogFormat, has_columns

_COLUMNS = has_columns("entity id", "state", "last (changed|updated)")
FORMATS = [LogFormat("Home Assistant", table_signature=_COLUMNS, held=True)]

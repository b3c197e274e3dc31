"""HWiNFO's sensor log, whose columns differ from machine to machine."""

from energy.readers.cells import words
from energy.readers.logs.formats import TABLE, LogFormat
from energy.readers.sheet import Sheet


def _is_hwinfo(sheet: Sheet) -> bool:
    return [words(name) for name in sheet.names[:2]] == [("date",), ("time",)] and sheet.width > 30


FORMATS = [LogFormat("HWiNFO", table_signature=_is_hwinfo, nested=TABLE.nested)]

"""The smallest valid `.xlsx` file: the only format in which `007` is surely text."""

import math
import re
import zipfile
from itertools import chain
from typing import IO
from xml.sax.saxutils import escape

import pandas as pd

from gnnreduce.training._settings import TrainingError

MAX_ROWS = 1_048_576
_SCHEMAS = "http://schemas.openxmlformats.org"
_RELATIONS = f"{_SCHEMAS}/officeDocument/2006/relationships"
_MAIN = f"{_SCHEMAS}/spreadsheetml/2006/main"
_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml"
# Characters that XML forbids or alters, and text that looks like their escape.
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def _relation(kind: str, target: str) -> str:
    return (
        f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">'
        f'<Relationship Id="rId1" Type="{_RELATIONS}/{kind}" Target="{target}"/></Relationships>'
    )


_PARTS = {
    "[Content_Types].xml": (
        f'<Types xmlns="{_SCHEMAS}/package/2006/content-types"><Default Extension="rels" '
        'ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        f'<Override PartName="/xl/workbook.xml" ContentType="{_TYPE}.sheet.main+xml"/>'
        f'<Override PartName="/xl/worksheets/sheet1.xml" ContentType="{_TYPE}.worksheet+xml"/>'
        "</Types>"
    ),
    "_rels/.rels": _relation("officeDocument", "xl/workbook.xml"),
    "xl/_rels/workbook.xml.rels": _relation("worksheet", "worksheets/sheet1.xml"),
    "xl/workbook.xml": (
        f'<workbook xmlns="{_MAIN}" xmlns:r="{_RELATIONS}"><sheets>'
        '<sheet name="predictions" sheetId="1" r:id="rId1"/></sheets></workbook>'
    ),
}


def _cell(value: object) -> str:
    if pd.isna(value) is True:
        return "<c/>"
    if isinstance(value, float) and math.isfinite(value):
        return f"<c><v>{value}</v></c>"
    text = _NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", escape(str(value)))
    return f'<c t="inlineStr"><is><t xml:space="preserve">{text}</t></is></c>'


def write_workbook(table: pd.DataFrame, file: IO[bytes]) -> None:
    if len(table) >= MAX_ROWS:
        raise TrainingError(
            f"{len(table):,} predictions do not fit in a worksheet; write .csv or .parquet"
        )
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in _PARTS.items():
            archive.writestr(name, content)
        with archive.open("xl/worksheets/sheet1.xml", "w") as sheet:
            sheet.write(f'<worksheet xmlns="{_MAIN}"><sheetData>'.encode())
            for row in chain([table.columns], table.itertuples(index=False)):
                sheet.write(f"<row>{''.join(map(_cell, row))}</row>".encode())
            sheet.write(b"</sheetData></worksheet>")

#!/usr/bin/env python3
"""Writes the Parquet, Arrow and .xlsx files that the readers are tested on.

Needs datasets, pyarrow, openpyxl and XlsxWriter, so that the files are as users get them.

    scripts/make_data_fixtures.py tests/fixtures/data
"""

import argparse
import datetime
import decimal
import json
import shutil
import zipfile
from pathlib import Path

import datasets
import openpyxl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import xlsxwriter
from openpyxl.utils.datetime import CALENDAR_MAC_1904

PAST_THE_LIMIT = "a" * (65 << 20)


def write_chats(out: Path) -> None:
    """The same records in each form."""
    records = [
        {
            "messages": [
                {"role": "user", "content": f'Say "{index}"\n\tin caf\u00e9 \\ \U0001f333'},
                {"role": "assistant", "content": str(index) * index},
            ],
            "id": index,
        }
        for index in range(1, 8)
    ]
    lines = [json.dumps(record, ensure_ascii=False) + "\n" for record in records]
    (out / "chats.jsonl").write_text("".join(lines))
    table = pa.Table.from_pylist(records)
    for codec, version in [("snappy", "1.0"), ("gzip", "2.0"), ("zstd", "2.0")]:
        options = {"compression": codec, "data_page_version": version, "row_group_size": 3}
        pq.write_table(table, out / f"chats-{codec}.parquet", write_page_checksum=True, **options)
    pyarrow.feather.write_feather(table, out / "chats.feather", chunksize=3)
    datasets.Dataset.from_list(records).save_to_disk(out / "saved")
    shutil.move(out / "saved/data-00000-of-00001.arrow", out / "chats.arrow")
    shutil.rmtree(out / "saved")


def write_types(out: Path) -> None:
    label = datasets.ClassLabel(names=["no", "yes"])
    features = {"label": label, "tags": datasets.List(label), "extra": datasets.Json()}
    rows = {"label": [1, -1], "tags": [[1, 0], []], "extra": [{"a": [1, None]}, "b"]}
    labelled = datasets.Dataset.from_dict(rows, features=datasets.Features(features))
    labelled.to_parquet(out / "labels.parquet")
    columns = {
        "category": pa.array(["opal"]).dictionary_encode(),
        "large": pa.array(["jade"], pa.large_string()),
        "response": pa.array([b"stored as bytes"]),
        "image": pa.array([{"bytes": b"\x89PNG"}]),
        "embedding": pa.array([[0.5, 0.25]]),
        "single": pa.array([0.1], pa.float32()),
        "whole": pa.array([12.0]),
        "missing": pa.array([float("nan")]),
        "price": pa.array([decimal.Decimal("2.50")]),
        "day": pa.array([datetime.datetime(2024, 3, 1)]),
        "moment": pa.array([datetime.datetime(2024, 3, 1, 14, 30)]),
        "map": pa.array([[("k", True)]], pa.map_(pa.string(), pa.bool_())),
    }
    pq.write_table(pa.table(columns), out / "types.parquet")
    pq.write_table(pa.table({"text": [PAST_THE_LIMIT]}), out / "long.parquet", compression="zstd")


def write_cells(out: Path) -> None:
    """Shared strings, as Excel writes them."""
    with xlsxwriter.Workbook(out / "cells.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("B1", "Answers")
        sheet.write_row("B3", ["question", None, "answer"])
        moment = datetime.datetime(2024, 3, 1, 14, 30)
        cells: list[tuple[str, object, str | int]] = [
            ("integer", 12, 0),
            ("sum", 0.1 + 0.2, 0),
            ("money", 1234.5, '#,##0.00 "days"'),
            ("percent", 0.07, 9),
            ("code", 2134, "00000"),
            ("date", moment.date(), 14),
            ("moment", moment, "dd/mm/yyyy hh:mm"),
            ("time", moment.time(), "h:mm AM/PM"),
            ("duration", 1.25, "[h]:mm"),
            ("truth", True, 0),
            ("text", ' Salt & "pepper"\r\n<both> _x0041_', 0),
        ]
        for row, (name, value, style) in enumerate(cells, start=3):
            sheet.write(row, 1, name)
            sheet.write(row, 3, value, book.add_format({"num_format": style}))
        sheet.write_rich_string("B20", "ri", book.add_format({"bold": True}), "ch")
        sheet.write_formula("D20", "=5/2", None, 2.5)
        sheet.write("F20", "a remark")
        sheet.write("B21", "error")
        sheet.write_formula("D21", "=1/0", None, "#DIV/0!")
    # Inline strings.
    with xlsxwriter.Workbook(out / "inline.xlsx", {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["question", "answer"])
        sheet.write_row(1, 0, ["Eggs in a dozen?", 12])
    with xlsxwriter.Workbook(out / "uncalculated.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["question", "answer"])
        sheet.write_row(1, 0, ["2 + 3?", "=2+3"])


def write_sheets(out: Path) -> None:
    book = openpyxl.Workbook()
    book.epoch = CALENDAR_MAC_1904
    book.create_sheet("Notes").append(["Ask before changing this."])
    for name in ["train", "test", "old"]:
        sheet = book.create_sheet(name)
        sheet.append(["prompt", "completion"])
        sheet.append([name, datetime.date(2024, 3, 1)])
    book["old"].sheet_state = "hidden"
    book.save(out / "sheets.xlsx")
    book["train"].append(["unsaved", "=1+1"])
    book.save(out / "formula.xlsx")
    with (
        zipfile.ZipFile(out / "inline.xlsx") as source,
        zipfile.ZipFile(out / "long.xlsx", "w", zipfile.ZIP_DEFLATED) as target,
    ):
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"Eggs", PAST_THE_LIMIT.encode()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)
    for write in [write_chats, write_types, write_cells, write_sheets]:
        write(out)


if __name__ == "__main__":
    main()

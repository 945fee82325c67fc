"""Writes data that is in memory as JSON lines or as an Arrow stream, which the jobs can read.

No package is imported to recognise its objects, since whoever has one has imported it.
"""

import enum
import importlib.util
import json
import os
import sys
from collections.abc import Iterable, Mapping
from typing import IO, Any

from lapidary._errors import UsageError

WRITTEN_AS_TEXT = [
    ("datetime", "timedelta"),
    ("decimal", "Decimal"),
    ("uuid", "UUID"),
    ("numpy", "datetime64"),
    ("numpy", "timedelta64"),
    ("pandas", "Interval"),
    ("pandas", "Period"),
]


def is_a(value: object, package: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(package), name, ()))


def column_name(value: Any) -> str | None:  # noqa: ANN401
    """For a series, an array or another single column, the key that its values get in records."""
    is_column = is_a(value, "polars", "Series") or is_a(value, "datasets", "Column")
    if not is_column and getattr(value, "ndim", None) != 1:
        return None
    return str(getattr(value, "name", None) or getattr(value, "column_name", "text"))


def write_records(name: str, records: Any, file: IO[bytes]) -> None:  # noqa: ANN401
    """`name` is how messages speak of the records."""
    if key := column_name(records):
        records = (each if isinstance(each, Mapping) else {key: each} for each in records)
    if is_a(records, "pandas", "DataFrame"):
        _write_frame(name, records, file)
    elif is_a(records, "datasets", "Dataset") and records.format["type"] != "custom":
        # The schema of its features has the names of its class labels.
        shown = records.select_columns(records.format["columns"] or records.column_names)
        _write_arrow(shown.features.arrow_schema, shown.with_format("arrow").iter(4096), file)
    elif is_a(records, "datasets", "IterableDataset") and records.features:
        _write_arrow(records.features.arrow_schema, records.with_format("arrow").iter(4096), file)
    elif is_a(records, "pyarrow", "Table"):
        _write_arrow(records.schema, [records], file)
    elif is_a(records, "polars", "DataFrame"):
        _write_lines(name, records.iter_rows(named=True), file)
    elif isinstance(records, Iterable) and not isinstance(records, Mapping):
        _write_lines(name, records, file)
    elif is_a(records, "datasets", "DatasetDict"):
        raise UsageError(
            f"{name} has the splits {', '.join(records)}: give one of them, as in "
            f'dataset["{next(iter(records), "train")}"]'
        )
    else:
        raise UsageError(
            f"{name} is of the type {type(records).__name__}, but must be a path, a list of "
            "records, a data frame or a data set"
        )


def _write_arrow(schema: object, tables: Iterable[object], file: IO[bytes]) -> None:
    import pyarrow

    with pyarrow.ipc.new_stream(file, schema) as writer:
        for table in tables:
            writer.write_table(table, max_chunksize=4096)


def _write_frame(name: str, frame: Any, file: IO[bytes]) -> None:  # noqa: ANN401
    """Arrow is several times faster, but it would give a column's objects all the same keys."""
    frame = frame.set_axis(list(map(str, frame.columns)), axis=1)
    if not frame.columns.is_unique:
        raise UsageError(f"two columns of {name} have the same name: rename one")
    # An empty cell turns a column's whole numbers into floats, and 4 would be trained as "4.0".
    for key, column in list(frame.select_dtypes("float").items()):
        known = column.dropna()
        if column.hasnans and ((known % 1 == 0) & (known.abs() < 2**53)).all():
            frame[key] = column.astype("Int64")
    kinds = {sys.modules["pandas"].api.types.infer_dtype(column) for _, column in frame.items()}
    is_flat = kinds <= {"string", "integer", "floating", "boolean", "empty"}
    if is_flat and len(frame) > 0 and importlib.util.find_spec("pyarrow"):
        import pyarrow

        table = pyarrow.Table.from_pandas(frame, preserve_index=False)
        _write_arrow(table.schema, [table], file)
    else:
        cells = frame.astype(object).where(frame.notna(), None)
        columns = list(frame.columns)
        rows = cells.itertuples(index=False, name=None)
        _write_lines(name, (dict(zip(columns, row, strict=True)) for row in rows), file)


def _as_json(value: Any) -> object:  # noqa: ANN401
    if is_a(value, "pandas.api.typing", "NAType") or is_a(value, "pandas.api.typing", "NaTType"):
        return None
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if isinstance(value, os.PathLike) or any(is_a(value, *kind) for kind in WRITTEN_AS_TEXT):
        return str(value)
    if hasattr(value, "tolist"):  # The arrays and numbers of NumPy and PyTorch.
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, enum.Enum):
        return value.value
    raise TypeError(f"it holds a value of the type {type(value).__name__}")


def _write_lines(name: str, records: Iterable[object], file: IO[bytes]) -> None:
    encode = json.JSONEncoder(ensure_ascii=False, default=_as_json).encode
    for row, record in enumerate(records, start=1):
        if not isinstance(record, Mapping):
            raise UsageError(
                f"{name} row {row} is of the type {type(record).__name__}, but a record is a dict, "
                'such as {"text": ...} or {"messages": [...]}'
            )
        try:
            # Half a surrogate pair becomes JSON's escape for it, which the job then judges.
            file.write(encode(record).encode(errors="backslashreplace") + b"\n")
        except (TypeError, ValueError) as error:
            raise UsageError(
                f"{name} row {row} cannot be read, because {error}: convert that to text, or leave "
                "its column out"
            ) from None

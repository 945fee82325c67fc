"""Writes data that is in memory as JSON lines or as an Arrow stream, which the jobs can read.

No package is imported to recognise its objects, since whoever has one has imported it.
"""

import datetime
import decimal
import importlib.util
import json
import sys
import uuid
from collections.abc import Iterable, Mapping
from typing import IO, Any

from lapidary._errors import UsageError


def is_a(value: object, package: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(package), name, ()))


def write_records(name: str, records: Any, file: IO[bytes]) -> None:  # noqa: ANN401
    """`name` is how messages speak of the records."""
    if is_a(records, "pandas", "Series"):
        records = records.to_frame("text" if records.name is None else records.name)
    if is_a(records, "pandas", "DataFrame"):
        _write_frame(name, records, file)
    elif is_a(records, "datasets", "Dataset") and records.format["type"] != "custom":
        # The schema of its features has the names of its class labels.
        shown = records.select_columns(records.format["columns"] or records.column_names)
        _write_arrow(shown.features.arrow_schema, shown.with_format("arrow").iter(4096), file)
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
    if not frame.columns.is_unique:
        raise UsageError(f"two columns of {name} have the same name: rename one")
    frame = frame.rename(columns=str)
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
    if hasattr(value, "tolist"):  # The arrays and numbers of NumPy and PyTorch.
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if is_a(value, "pandas.api.typing", "NAType") or is_a(value, "pandas.api.typing", "NaTType"):
        return None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal | uuid.UUID | datetime.timedelta):
        return str(value)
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
            raise UsageError(f"{name} row {row} cannot be read, because {error}") from None

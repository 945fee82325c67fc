"""Data that is in memory gives what its file gives."""

import datetime
import re
import sys
import tempfile
from pathlib import Path

import datasets
import numpy
import pandas
import pyarrow
import pytest

import lapidary

ROWS = [
    {"prompt": 'Größe?\n\u2028"x"', "response": "=1+1 😀", "id": 1},
    {"prompt": "007", "response": "NaN", "id": 2},
    {"prompt": "empty", "response": None, "id": 3},
    {"prompt": "last", "response": "one", "id": 2**60 + 1},
]
FORMS = {
    "list": list,
    "generator": iter,
    "frame": pandas.DataFrame,
    "frame with an index": lambda rows: pandas.DataFrame(rows, index=list("dcba")),
    "frame of categories": lambda rows: pandas.DataFrame(rows).astype({"response": "category"}),
    "frame of nullable types": lambda rows: pandas.DataFrame(rows).convert_dtypes(),
    "records of a frame": lambda rows: pandas.DataFrame(rows).to_dict("records"),
    "table": pyarrow.Table.from_pylist,
    "data set": datasets.Dataset.from_list,
    "selection": lambda rows: datasets.Dataset.from_list(rows[::-1]).select([3, 2, 1, 0]),
    "stream": lambda rows: datasets.Dataset.from_list(rows).to_iterable_dataset(),
    "several": lambda rows: [pandas.DataFrame(rows[:2]), datasets.Dataset.from_list(rows[2:])],
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_files_tokens_and_rows(base, form):
    pandas.DataFrame(ROWS).to_json("rows.jsonl", orient="records", lines=True)
    assert lapidary.inspect(model=base, data=FORMS[form](ROWS)) == lapidary.inspect(
        model=base, data="rows.jsonl"
    )
    predicted = lapidary.predict(model=base, data=FORMS[form](ROWS), max_tokens=2)["records"]
    assert [list(row) for row in predicted] == [[*ROWS[0], "prediction", "confidence"]] * 4
    assert [{key: row[key] for key in ROWS[0]} for row in predicted] == ROWS


def test_a_frame_needs_no_pyarrow(base, monkeypatch):
    frame = pandas.DataFrame(ROWS, dtype=object)
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    assert lapidary.inspect(model=base, data=frame) == lapidary.inspect(model=base, data=ROWS)


def test_nested_columns_keep_their_own_keys(base, root):
    calls = root / "examples/tools/test.jsonl"
    frame = pandas.read_json(calls, lines=True)
    frame["messages"] = frame["messages"].map(numpy.array)  # As read_parquet gives them.
    frame["day"] = datetime.datetime(2020, 1, 2)
    assert lapidary.inspect(model=base, data=frame) == lapidary.inspect(model=base, data=calls)


def test_records_train_and_resume_as_their_file_does_and_leave_no_copy(
    tuning, records, chats, monkeypatch
):
    Path("temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", "temporary")

    def interrupt(step):
        assert not list(Path("temporary").iterdir())
        if step["step"] == 2:
            raise ZeroDivisionError

    lapidary.finetune(**tuning, data=chats, out="file")
    with pytest.raises(ZeroDivisionError):
        lapidary.finetune(**tuning, data=records, out="held", on_step=interrupt)
    with pytest.raises(lapidary.Error, match="data"):
        lapidary.finetune(**tuning, data=records[1:], out="held")
    steps = []
    lapidary.finetune(**tuning, data=records, out="held", on_step=steps.append)
    assert [step["step"] for step in steps] == [3, 4]
    weights = "adapter_model.safetensors"
    assert Path("held", weights).read_bytes() == Path("file", weights).read_bytes()


def test_a_data_sets_labels_keep_their_names(tuning):
    rows = datasets.Dataset.from_dict(
        {"text": [f"text {n}" for n in range(12)], "label": ["ham", "spam"] * 6}
    )
    lapidary.finetune(
        **tuning, data=rows.class_encode_column("label"), label_column="label", out="run"
    )
    [row] = lapidary.load("run").predict(data=pandas.Series(["text 3"]), probabilities=True)[
        "records"
    ]
    assert list(row["probabilities"]) == ["ham", "spam"]


def test_a_streamed_data_sets_labels_keep_their_names(base):
    rows = datasets.Dataset.from_dict({"prompt": ["a", "b"], "response": ["ham", "spam"]})
    streamed = rows.class_encode_column("response").to_iterable_dataset()
    assert lapidary.inspect(model=base, data=streamed) == lapidary.inspect(model=base, data=rows)


def test_an_empty_cell_leaves_whole_numbers_whole(base):
    frame = pandas.DataFrame({"question": ["a", "b", "c"], "answer": [4, 6, None]})
    rows = [{"question": "a", "answer": 4}, {"question": "b", "answer": 6}]
    assert lapidary.inspect(model=base, data=frame) == lapidary.inspect(model=base, data=rows)
    assert frame["answer"].dtype == float


@pytest.mark.parametrize(
    "form",
    [pandas.Series, numpy.array, lambda texts: datasets.Dataset.from_dict({"q": texts})["q"]],
)
def test_a_single_column_is_texts(base, form):
    model, texts = lapidary.load(base), ["one thing", "another"]
    rows = model.predict(data=form(texts), max_tokens=3)["records"]
    assert [next(iter(row.values())) for row in rows] == texts
    assert model.generate(prompts=form(texts), max_tokens=3) == model.generate(
        prompts=texts, max_tokens=3
    )


def test_other_columns_come_back_as_text_that_says_the_same(base):
    others = {
        "day": (numpy.datetime64("2024-01-01", "ns"), "2024-01-01T00:00:00.000000000"),
        "band": (pandas.Interval(1, 2), "(1, 2]"),
        "tags": ({"b", "a"}, ["a", "b"]),
        "never": (pandas.NaT, None),
    }
    record = {"prompt": "a"} | {key: given for key, (given, _) in others.items()}
    [row] = lapidary.predict(model=base, data=[record], max_tokens=1)["records"]
    assert [row[key] for key in others] == [expected for _, expected in others.values()]


def test_paths_may_come_from_a_glob(base, root):
    files = root / "examples/extract"
    listed = lapidary.inspect(model=base, data=sorted(files.glob("t*.jsonl")))
    assert lapidary.inspect(model=base, data=files.glob("t*.jsonl")) == listed


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "<data> has no records"),
        (pandas.DataFrame({"prompt": []}), "<data> has no records"),
        (["my parcel is late"], "give texts as a pandas Series"),
        (7, "<data> is of the type int"),
        ({"prompt": ["a"]}, "<data> is of the type dict"),
        ([ROWS[0], "text"], "<data> row 2 is of the type str"),
        ([[{"role": "user", "content": "a"}]], "<data> row 1 is of the type list"),
        ([ROWS[0], {"prompt": sys}], "<data> row 2 cannot be read"),
        ([ROWS[0], {"messages": 3}], "<data> row 2"),
        (pandas.DataFrame([[1, 2]], columns=[1, "1"]), "the same name"),
        (datasets.DatasetDict(train=datasets.Dataset.from_list(ROWS)), 'dataset["train"]'),
    ],
)
def test_data_that_cannot_be_used_is_named(base, data, message):
    with pytest.raises(lapidary.Error, match=re.escape(message)):
        lapidary.inspect(model=base, data=data)

"""A format-1 study or model reads its table as format 1 did. Expected values are from 33c93f4."""

from dataclasses import replace
from datetime import timedelta

import pytest
import xlsxwriter

import foldwise as fw
from foldwise.data.column import ColumnFormat
from foldwise.data.execution import ExecutionConfig
from foldwise.data.readers.opening import ReadOptions


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["007", "012"], [7, 12]),
        (["1.200 €", "950 €"], [1.2, 950]),
        (["1,2", "2,3"], [1.2, 2.3]),
        (["13/03/30", "13/03/31"], [21_986, 22_351]),
        (["2024Q1", "2024Q2"], ("2024Q1", "2024Q2")),
        (["2021-05-01-09:30:00"], ("2021-05-01-09:30:00",)),
        (["1h 5m", "2h 50m"], ("1h 5m", "2h 50m")),
        (["mW", "mW", "MW"], ("mW",)),
        (["---", "a"], ("---", "a")),
    ],
)
def test_a_streamed_format_1_study_keeps_its_types(cells, expected, tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("dob,y\n" + "".join(f'"{cell}",1\n' for cell in cells * 10), encoding="utf-8")
    execution = ExecutionConfig.from_options(None, None, tmp_path)
    table = execution.read(path, ReadOptions(rules_version=1), force_streaming=True)
    (column,) = table.partitions.iter_results(lambda partition: partition["dob"])
    assert (column.levels or column.values[:2].tolist()) == expected


def test_a_format_1_model_takes_a_sheets_durations_in_seconds(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "table.xlsx") as workbook:
        sheet, cell_format = workbook.add_worksheet(), workbook.add_format({"num_format": "[h]:mm"})
        sheet.write(0, 0, "wait")
        sheet.write_column(1, 0, [timedelta(hours=1.5), timedelta(hours=30)], cell_format)
    seconds = [5400, 108_000]
    model = fw.LinearRegressor(alpha=0).fit({"wait": [0, *seconds]}, [0, *seconds])
    encoder = replace(
        model.encoding_.number_encoders[0], column_format=ColumnFormat(rules_version=1)
    )
    model.encoding_ = replace(model.encoding_, number_encoders=(encoder,))
    for like in (None, model.encoding_):
        assert model.predict(fw.read_table(path, like=like)) == pytest.approx(seconds)

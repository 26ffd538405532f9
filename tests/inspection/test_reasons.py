import numpy as np
import pytest

import foldwise as fw
from foldwise.inspection.reasons import format_cell


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([1234567.5, 2019, None], ["1234567.5", "2019", "missing"]),
        (["$1,200.50", "-$3"], ["$1200.5", "-$3"]),
        (["12.5%", "7%"], ["12.5%", "7%"]),
        (["3 kg", "4.5 kg"], ["3 kg", "4.5 kg"]),
        (["2024-03-01", "1969-03-01 10:30", ""], ["2024-03-01", "1969-03-01 10:30:00", "missing"]),
        (["Ayr", "a\x1bb", None], ["Ayr", '"a\\u001bb"', "missing"]),
    ],
)
def test_cells_read_naturally(cells, expected):
    column = fw.read_table({"c": cells})["c"]
    assert [format_cell(column, row) for row in range(len(cells))] == expected


def test_reasons_are_ranked_and_give_the_direction_and_the_factor():
    x, z = np.meshgrid([-1.5, 1.5], [-0.5, 0.5])
    X = {"x": x.ravel(), "z": z.ravel(), "constant": np.full(4, 2.5)}
    model = fw.LinearRegressor(alpha=0, family="gamma").fit(X, np.exp(x + z).ravel())
    rows = {"x": [np.log(3), -0.1], "z": [np.log(0.8), np.log(1.5)], "constant": [2.5, 2.5]}
    assert fw.explain_predictions(model, rows, top=3).reasons == [
        [
            "x is 1.098612289: raises the prediction by a factor of 3",
            "z is -0.2231435513: lowers the prediction by 20%",
        ],
        [
            "z is 0.4054651081: raises the prediction by 50%",
            "x is -0.1: lowers the prediction by 9.5%",
        ],
    ]

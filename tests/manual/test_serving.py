"""The service in docs/serving.md, called as a WSGI server would."""

import io
import json
import re
from pathlib import Path

from pytest import approx


def test_the_service_predicts_and_rejects_bad_requests():
    page, namespace = (Path(__file__).parents[2] / "docs" / "serving.md").read_text("utf-8"), {}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), namespace)

    def post(body):
        statuses = []
        environ = {"wsgi.input": io.BytesIO(body.encode()), "CONTENT_LENGTH": str(len(body))}
        (response,) = namespace["application"](environ, lambda status, _: statuses.append(status))
        return int(statuses[0][:3]), json.loads(response)

    row = '{"area": 80, "town": "Ayr"}'
    assert post(row) == (200, {"predictions": approx([160])})
    assert post(f"[{row}, {row}]") == (200, {"predictions": approx([160, 160])})
    for body in ("", "null", "3", '"homes.csv"', "[]", "{}", '{"area": "big", "town": "Ayr"}'):
        assert post(body)[0] == 400
    assert post('{"area": [1], "town": "Ayr"}')[0] == 400

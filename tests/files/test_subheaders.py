"""Rows of units, formats or answer options under the header are not data. Rows of data that resemble them are."""

import pytest

NUMBERS = "".join(f"2001-03-{day:02},AGCY,{1000 + 90 * day},{8 + day / 3:.2f}\n" for day in range(1, 25))
ANSWERS = "".join(f"{['Yes', 'No'][row % 2]},{'Coast' * (row % 3 == 0)},{18 + row % 4}-99\n" for row in range(60))


@pytest.mark.parametrize(
    "header",
    [
        "day,agency,flow,height\n10d,5s,8n,8n\n",
        "day,agency,flow,height\nUTC,,m3 s-1,1\n",
        "day,agency,flow,height\n,,1000 t,10^9/L\n",
        "day,agency,flow,height\n#,-,cfs,ft\n",
        "day,agency,flow,height\n# units,,1,1000 m\n",
        "#day,agency,flow,height\n#yr,-,m/s,m/s\n",
        "# A comment\n#day,agency,flow,height\n#date,code,cfs,ft\n",
        "day,agency,flow,height\nTS,RN,cfs,ft\n,,Avg,Smp\n",
        'day,agency,flow,height\nStart Date,Who?,Rate it from 1 to 5,High?\n{a},{b},"{""ImportId"":""QID1""}",{d}\n',
    ],
)
def test_units_and_formats(header, opened, written):
    document = opened(header + NUMBERS)
    assert document.frame.columns[1:] == ["agency", "flow", "height"]
    assert document.frame["flow"].to_list() == list(range(1090, 3161, 90))
    assert written(document) == header + NUMBERS


def test_answer_options_without_any_numeric_column(opened):
    document = opened("Do you cycle?,Where?,Age\nResponse,Coast,Response\n" + ANSWERS)
    assert document.frame.row(0) == ("Yes", "Coast", "18-99")
    assert document.n_rows == 60


@pytest.mark.parametrize(
    "row",
    [",,1200 cfs,9 ft", ",,<5,<0.1", ",,refused,unknown", ",AGCY,high,low", "2001-02-01,OTHER,high,low", ",NEW,,"],
)
def test_an_unusual_first_row_is_data(row, opened):
    assert opened(f"day,agency,flow,height\n{row}\n{NUMBERS}").n_rows == 25


def test_a_first_row_with_a_new_code_and_name_is_data(opened):
    rows = "".join(f"{code},Land {code}\n" for code in "BCDEF" for _ in range(20))
    assert opened("code,name\nA,Land A\n" + rows).n_rows == 101

"""The one reading of the samples' columns: levels, numbers, dates, and which samples to take."""

import datetime

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from bayes_stpca._errors import InputError
from bayes_stpca.data.column_notes import column_notes
from bayes_stpca.data.columns import as_times, find_column, holds_numbers, is_unlabelled
from bayes_stpca.data.describe import describe
from bayes_stpca.data.features import labelled
from bayes_stpca.data.netcdf import from_file, to_memory
from bayes_stpca.data.read import read
from tests.data.helpers import assert_refused, write


def frame(columns):
    count = len(next(iter(columns.values())))
    values = np.random.default_rng(0).normal(size=(count, 3)).round(3)
    ids = {"id": [f"s{row}" for row in range(count)]}
    return pd.DataFrame(ids | columns | dict(zip(["400", "402", "404"], values.T, strict=True)))


@pytest.fixture
def table(tmp_path):
    return lambda **columns: write(tmp_path / "table.csv", frame(columns).to_csv(index=False))


def as_table(folder, columns):
    return read(write(folder / "wide.csv", frame(columns).to_csv(index=False)))


def as_turned_table(folder, columns):
    text = frame(columns).set_index("id").T.to_csv(index_label="id")
    return read(write(folder / "turned.csv", text), transpose=True)


def as_long_table(folder, columns):
    rows = frame(columns).melt(["id", *columns], var_name="nm")
    return read(write(folder / "long.csv", rows.to_csv(index=False)), value="value")


def as_workbook(folder, columns):
    frame(columns).to_excel(folder / "book.xlsx", index=False)
    return read(folder / "book.xlsx")


def as_sheet(folder, columns):
    whole = frame(columns)
    sheet = write(folder / "sheet.csv", whole[["id", *columns]][::-1].to_csv(index=False))
    spectra = write(folder / "x.csv", whole.drop(columns=list(columns)).to_csv(index=False))
    return read(spectra, sample_sheet=sheet)


def as_arrays(folder, columns):
    np.savez(folder / "x.npz", X=frame(columns).iloc[:, -3:], **columns)
    return read(folder / "x.npz")


def as_data_frame(_, columns):
    return labelled(frame(columns))


@pytest.mark.parametrize(
    "route",
    [as_table, as_turned_table, as_long_table, as_workbook, as_sheet, as_arrays, as_data_frame],
)
def test_every_route_reads_the_columns_alike(tmp_path, route):
    columns = {
        "label": ["Ill", "none", "ILL", "Ill ", "?", "NA"],
        "patient_id": ["1", "01", "2", "2.0", "3", "3"],
        "age": ["30", "41.5", "unknown", "58", "", "62"],
        "date": ["31/12/2025", "01/01/2026", "02/01/2026", "", "3/1/2026", "04/01/2026"],
    }
    data = route(tmp_path, columns)
    assert_array_equal(data["label"], ["Ill", "none", "Ill", "Ill", "", ""])
    assert_array_equal(data["group"], list("112233"))
    assert_array_equal(data["age"], [30, 41.5, np.nan, 58, np.nan, 62])
    assert data["date"].dtype.kind == "M"
    assert_array_equal(as_times(data["date"]) - 20453, [0, 1, 2, np.nan, 3, 4])
    lines = describe(data)
    assert "label (not a feature): Ill × 3, none × 1; 2 unlabelled" in lines
    assert "label has spellings that were merged: 'ILL' as 'Ill'" in lines
    assert "group (from patient_id): 1 × 2, 2 × 2, 3 × 2" in lines


def test_a_data_array_keeps_its_types_and_has_its_levels_read():
    columns = {
        "label": np.array(["ill", "ILL", None, "?", "ill", "well"], dtype=object),
        "subject": list("aabbcc"),
        "site": list("121212"),
        "length": np.arange(6.0),
    }
    coords = {name: ("sample", values) for name, values in columns.items()}
    data = labelled(xr.DataArray(np.eye(6), coords, ("sample", "x")))
    assert_array_equal(data["label"], ["ill", "ill", "", "", "ill", "well"])
    assert_array_equal(data["group"], columns["subject"])
    assert_array_equal(data["site"], columns["site"])
    assert_array_equal(find_column(data, "length"), np.arange(6))
    xr.testing.assert_identical(labelled(data), data)


@pytest.mark.parametrize(
    ("values", "is_number"),
    [
        ([0, 1, 1, 0], False),
        ([-1, 1], False),
        ([1, 2, 3, 4, 1], False),
        ([0, 10, 50] * 2, False),
        (list(range(1, 13)) * 2, False),
        ([0.5, 1.5] * 3, True),
        ([52, 64, 54, 65, 52], True),
        (list(range(20, 32)) * 2, True),
    ],
)
def test_a_label_is_a_number_unless_it_is_a_few_whole_codes(table, values, is_number):
    array = xr.DataArray(np.eye(len(values)), {"label": ("sample", values)}, ("sample", "x"))
    for data in (read(table(label=values)), labelled(array)):
        assert holds_numbers(data["label"]) == is_number
        assert holds_numbers(labelled(data[:2])["label"]) == is_number
        assert_array_equal(data["label"].astype(float), values)


def test_a_cell_of_text_among_numbers_is_refused_where_the_column_is_used(table):
    path = table(Age=["30", "41", ">89", "58"])
    data = read(path)
    assert_array_equal(data["age"], [30, 41, np.nan, 58])
    with pytest.raises(InputError, match=r"'>89' for sample s2.*--drop.*--categorical"):
        find_column(data, "age")
    assert "'>89'" in column_notes(data, ["age"])[0]
    assert_refused(path, "'>89'", label="age")
    assert_array_equal(find_column(read(path, drop={"sample": "s2"}), "age"), [30, 41, 58])
    assert find_column(read(path, categorical="Age"), "age")[2] == ">89"
    assert np.isnan(find_column(read(path, missing=[">89"]), "age")[2])


def test_doses_beside_a_control_are_levels(table):
    doses = ["0.5", "1.5", "0.5", "1.5", "control", "control"]
    assert_array_equal(find_column(read(table(dose=doses)), "dose"), doses)


def test_a_comma_that_may_group_thousands_is_queried(table):
    path = table(weight=["950", "1,200", "870"])
    with pytest.raises(InputError, match="--decimal"):
        find_column(read(path), "weight")
    assert_array_equal(read(path, decimal=".")["weight"], [950, 1200, 870])


def test_levels_that_differ_in_case_can_be_kept_apart(table):
    genotypes = ["AA", "Aa", "aa", "AA"]
    assert_array_equal(read(table(label=genotypes))["label"], ["AA"] * 4)
    assert_array_equal(read(table(label=genotypes), categorical="label")["label"], genotypes)


def test_a_full_stop_or_wide_letters_make_no_new_level(table):
    assert_array_equal(read(table(label=["ill", "ill.", "ｉｌｌ", "ill"]))["label"], ["ill"] * 4)


def test_long_numbers_stay_distinct_groups(table):
    groups = ["12345678901234567890", "12345678901234567891"]
    assert_array_equal(read(table(group=groups))["group"], groups)


def test_marks_of_missing_measurements_spare_the_codes(table):
    data = read(table(label=[0, 1, -999, 1], smoker=[0, 1, 1, 0]), missing=[0, -999])
    assert_array_equal(data["label"], ["0", "1", "", "1"])
    assert_array_equal(data["smoker"], [0, 1, 1, 0])


def test_a_sentinel_among_ages_is_noted_until_it_is_listed(table):
    path = table(age=[34, -999, 41], run=[998, 999, 1000])
    assert "--missing-value -999" in column_notes(read(path), ["age"])[0]
    assert not column_notes(read(path), ["run"])
    assert not column_notes(read(path, missing=[-999]), ["age"])


def test_a_number_that_is_copied_to_the_label_stays_one(table):
    data = read(table(age=[34.5, 52, 41]))
    assert holds_numbers(labelled(data.assign_coords(label=data["age"]))["label"])


def test_a_pandas_category_holds_levels():
    data = labelled(frame({"site": pd.Categorical([1, 2, 3, 1])}))
    assert_array_equal(data["site"], list("1231"))
    assert not holds_numbers(data["site"])


def test_a_labelled_sample_needs_its_group(table):
    path = table(label=["a", "b", "", "a"], group=["p", "", "", "q"])
    assert_refused(path, "sample s1 has no group", "--drop")
    assert_array_equal(read(path, drop={"sample": ["s1"]})["group"], ["p", "sample s2", "q"])


def test_a_column_that_says_who_is_a_patient_is_no_group(table):
    assert "group" not in read(table(patient=["yes", "no", "yes", "no"])).coords


def test_a_column_answers_to_its_header(table):
    data = read(table(**{"Age (y)": [30, 41], "Sick Or Not": ["a", "b"]}), label="sick or not")
    for header in ("Age (y)", "AGE (Y)", "age"):
        assert_array_equal(find_column(data, header), [30, 41])
    assert find_column(data, "Sick Or Not").name == "label"
    with pytest.raises(InputError, match="no coordinate 'sex'"):
        find_column(data, "sex")


def test_a_description_gives_no_value_of_an_unused_column(table):
    data = read(table(name=["Ada", "ADA", "Bo"], dob=["1970-03-04"] * 3, age=[31, 47, 52]))
    text = "\n".join(describe(data))
    assert not any(secret in text for secret in ("Ada", "ADA", "Bo", "1970", "31", "52"))
    assert "age (not a feature): numbers from 31 to 52" in describe(data, ["Age"])


SPELLINGS = {
    "%Y-%m-%d": "ymd",
    "%Y/%m/%d": "ymd",
    "%Y%m%d": "ymd",
    "%Y-%m-%dT%H:%M:%SZ": "ymd",
    "%y-%m-%d": "ymd",
    "%d/%m/%Y": "dmy",
    "%d.%m.%y": "dmy",
    "%d%m%Y": "dmy",
    "%d %B %Y": "dmy",
    "%d-%b-%y": "dmy",
    "%d%b%Y": "dmy",
    "%m/%d/%Y %I:%M %p": "mdy",
    "%m/%d/%y": "mdy",
    "%a, %b %d, %Y": "mdy",
}


@settings(max_examples=60)
@given(
    days=st.lists(st.dates(datetime.date(1990, 1, 1), datetime.date(2040, 1, 1)), min_size=2),
    spelling=st.sampled_from(sorted(SPELLINGS)),
)
def test_dates_are_right_or_refused_with_a_remedy(tmp_path_factory, days, spelling):
    text = frame({"date": [day.strftime(spelling) for day in days]}).to_csv(index=False)
    path = write(tmp_path_factory.mktemp("dates") / "table.csv", text)
    expected = np.array(days, "datetime64[D]").astype(float)
    try:
        times = as_times(read(path)["date"])
    except InputError as error:
        assert "ambiguous" in str(error) and "--dates" in str(error)
        assert "%Y" not in spelling[:2] and "%b" not in spelling.lower()
        times = as_times(read(path, dates=SPELLINGS[spelling])["date"])
    assert_array_equal(times, expected)


def test_dates_in_two_orders_or_with_a_slip_are_refused(table):
    for dates, cause in (["13/01/2026", "01/14/2026"], "one way"), (["2026-01-02", "tbd"], "tbd"):
        data = read(table(date=dates))
        assert cause in column_notes(data, ["date"])[0]
        with pytest.raises(InputError, match=cause):
            as_times(data["date"])


def test_samples_are_chosen_by_any_spelling(table):
    path = table(label=["case", "QC", "qc", "?", "control"], week=[1, 1, 2, 2, 2])

    def ids(**options):
        return "".join(sample[1] for sample in read(path, **options)["sample"].values)

    assert ids(drop={"Label": ["QC"]}) == "034"
    assert ids(drop={"label": ""}) == ids(drop={"label": "unknown"}) == "0124"
    assert ids(keep={"week": 2.0}, drop={"sample": ["S2"]}) == "34"
    assert ids(keep={"week": [2], "label": ["case", "CONTROL"]}) == "4"
    assert_refused(path, "no sample has the label 'blank'", "case, QC", drop={"label": "blank"})
    assert_refused(path, "no column 'site'", "sample, label, week", keep={"site": [1]})
    assert_refused(path, "no sample left", keep={"week": 1, "label": "control"})
    assert_refused(path, "by column", drop=["s1"])


def test_a_sample_that_is_left_out_causes_no_refusal(tmp_path):
    wide = write(tmp_path / "wide.csv", "id,1,2\na,1.5,2\nb,,failed\nc,2.5,3\nMean,2,2.5\n")
    assert_array_equal(read(wide, drop={"sample": ["b", "Mean"]}), [[1.5, 2], [2.5, 3]])
    long = write(tmp_path / "long.csv", "id,t,v\na,1,1.5\nb,1,failed\nc,1,2.5\na,2,2\nc,2,3\n")
    assert_array_equal(read(long, value="v", drop={"sample": "b"}), [[1.5, 2], [2.5, 3]])


def test_only_blanks_are_unlabelled_once_read():
    assert_array_equal(is_unlabelled(np.array(["", "NA", "none"])), [True, False, False])
    assert_array_equal(is_unlabelled(np.array([None, "a", np.nan], object)), [True, False, True])
    assert_array_equal(is_unlabelled(np.array(["NaT", "2026"], "datetime64[D]")), [True, False])


def test_columns_with_gaps_are_saved_whole(table, tmp_path):
    path = table(
        label=[1.5, "?", 2.5], date=["2026-01-02", "", "2026-01-03 10:00"], sex=list("Ff?")
    )
    data = labelled(read(path))
    saved = tmp_path / "data.nc"
    saved.write_bytes(to_memory(xr.DataTree.from_dict({"data": data.to_dataset()})).getvalue())
    reopened = from_file(saved)["data"]["X"]
    xr.testing.assert_equal(reopened, data)
    assert describe(reopened, ["date", "sex"]) == describe(data, ["date", "sex"])

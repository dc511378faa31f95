import numpy as np
import pytest
from file_samples import refusal, rows, write
from numpy.testing import assert_array_equal

from cpax._files import load_shapes

POINTS = [[12.5, 30.25, -4.0], [1.5, -2.0, 0.125], [7.0, 8.5, 9.75], [-3.25, 0.5, 6.0]]
CSV = rows(POINTS, separator=",")


def labelled(labels, separator=","):
    return rows([[label, *p] for label, p in zip(labels, POINTS, strict=True)], "", separator)


SAME_POINTS = {
    "bare": CSV,
    "bom and crlf": "\ufeffX,Y,Z\r\n" + CSV.replace("\n", "\r\n"),
    "decimal commas": CSV.replace(",", ";").replace(".", ","),
    "decimal commas and spaces": CSV.replace(",", " ").replace(".", ","),
    "decimal commas and tabs": CSV.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": rows([[f'"{v}"' for v in p] for p in POINTS], "", ",").replace(
        ".", ","
    ),
    "aligned": "  x    y    z\n" + rows(POINTS, "  ", "   "),
    "tabs and spaces": rows(POINTS[:3], "", "\t") + rows(POINTS[3:]),
    "title": "Scan 12, left side\nDate,2024\n\nx,y,z\n" + CSV,
    "title and no header": "Subject 12\n" + rows(POINTS),
    "count": "4\n" + rows(POINTS),
    "units": "x,y,z\nmm,mm,mm\n" + CSV,
    "no units": "x,y,z\n-,-,-\n" + CSV,
    "count and dimension": "4 3\n" + rows(POINTS),
    "empty rows": "x,y,z,\n" + CSV.replace("\n", ",\n,,,\n  \n"),
    "comments": "# made by hand\n" + rows(POINTS).replace("\n", " # ok\n"),
    "commented header": "# z y x\n" + rows([point[::-1] for point in POINTS]),
    "other order": "z (mm),y (mm),x (mm)\n" + rows([point[::-1] for point in POINTS], "", ","),
    "id": "id,x,y,z\n" + labelled([36, 8, 2, 40]),
    "names": "Name,Position X,Position Y,Position Z\n" + labelled(["a", "b c", '"d,e"', "#4"]),
    "names with numbers": "name\tposX\tposY\tposZ\n" + labelled([f"P {i}" for i in "1234"], "\t"),
    "names and no header": labelled("abcd"),
    "index and no header": labelled(range(1, 5)),
    "pandas": ",x,y,z\n" + labelled(range(4)),
    "pandas without names": ",0,1,2\n" + labelled(range(4)),
    "r": '"x" "y" "z"\n' + labelled([f'"{i}"' for i in "1234"], " "),
    "r without names": '"","V1","V2","V3"\n' + labelled([f'"{i}"' for i in "1234"]),
    "normals": "x,y,z,nx,Normal Y,confidence\n" + CSV.replace("\n", ",0,1,0.5\n"),
}


@pytest.mark.parametrize("form", SAME_POINTS)
def test_tables_as_people_save_them(tmp_path, form):
    path = write(tmp_path / "a.csv", SAME_POINTS[form])
    assert load_shapes(path).points.tolist() == [POINTS]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("12,5;30,25;-4,0", [[12.5, 30.25, -4]]),
        ("1,2,3\n4,5,6\n7,8,9\n", [[1, 2, 3], [4, 5, 6], [7, 8, 9]]),
        ("3 2\n1.5 2\n3 4\n5 6\n", [[1.5, 2], [3, 4], [5, 6]]),
        ("id,x,y\n0,5,6\n1,7,8\n", [[5, 6], [7, 8]]),
        ("u,v,score\n5,6,0.9\n7,8,0.8\n", [[5, 6], [7, 8]]),
    ],
)
def test_small_tables(tmp_path, text, expected):
    assert load_shapes(write(tmp_path / "a.txt", text)).points.tolist() == [expected]


@pytest.mark.parametrize("separator", [",", ";", "\t", " ", "|", ", "])
def test_round_trip(tmp_path, separator):
    rng = np.random.default_rng(0)
    for _ in range(20):
        points = rng.normal(size=(rng.integers(1, 40), rng.integers(2, 4)))
        points *= 10.0 ** rng.integers(-20, 20)
        header = rng.choice(["", separator.join("xyz"[: points.shape[1]])])
        np.savetxt(tmp_path / "a.tsv", points, delimiter=separator, header=header)
        assert_array_equal(load_shapes(tmp_path / "a.tsv").points[0], points)


def test_xyz_passes_over_colours(tmp_path):
    path = write(tmp_path / "a.xyz", rows([[*point, 255, 0, 17] for point in POINTS]))
    assert load_shapes(path).points.tolist() == [POINTS]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y,z\n" + CSV + "1,NaN,3\n", "line 6"),
        ("x,y,z\n" + CSV + "1,2", "line 6: a value is missing"),
        ("NA,NA,NA\n" + CSV, "line 1"),
        ("x,y,z\nNA,NA,NA\n" + CSV, "line 2"),
        ("1.5,oops,3\n" + CSV, "line 1"),
        ("1.5,2\n" + CSV, "line 1"),
        (CSV + "x,y,z\n" + CSV, "line 5"),
        (CSV.replace("\n", "mm\n"), "line 1"),
        ("x,y,z\n12,5,30,25,-4,0\n", "line 2"),
        ("12,5,30,25,-4,0\n", "semicolons"),
        ("1,234\t5\t6\n7\t8\t9\n", "thousands"),
        ("1.234,5;2;3\n", "thousands"),
        ("0,5.5,6.5\n1,7.5,8.5\n2,1.5,3.5\n", "index"),
        ("36,5.5,6.5\n8,7.5,8.5\n20,1.5,3.5\n", "index"),
        ("2,55,65\n0,75,85\n1,15,35\n", "index"),
        ("3 2\n1 2\n3 4\n5 6\n", "line 1: may be a point, or count the others"),
        ("x,y,z,status\n1,2,3,0\n4,5,6,1\n", "may mark missing points"),
        ("0,1,2\n" + CSV, "pandas"),
        (CSV.replace("\n", ",0.9\n"), "4 columns"),
        ("x_0,x_1,y_0,y_1\n1,2,3,4\n", "one shape"),
        ("name,x,y,z\n" + labelled("abcd") * 2, "line 6: a second shape"),
        ("subject,x,y,z\n" + labelled("1111") + labelled("2222"), "line 6: a second shape"),
        ("name,x,y,z\n" + labelled(["a", "b", "c", "Total"]), "totals"),
        ("x,y,depth\n" + CSV, "column 3 may be depth"),
        ("x,y,z\n", "no rows"),
        (CSV.encode("utf-16"), "UTF-8"),
    ],
)
def test_damaged_or_ambiguous_tables(tmp_path, text, cause):
    message = refusal(write(tmp_path / "a.csv", text))
    assert "a.csv" in message
    assert cause in message.removeprefix(str(tmp_path))


LONG_KEYS = [(specimen, landmark) for specimen in (1, 2, 3) for landmark in (1, 2, 3, 4)]


def write_long_table(path, header, keys):
    points = np.random.default_rng(0).random((len(keys), header.count(",") - 1))
    body = [[*key, *point] for key, point in zip(keys, points, strict=True)]
    return write(path, f"{header}\n" + rows(body, "", ",")), points


@pytest.mark.parametrize(
    "header",
    ["specimen,landmark,x,y", "individual,landmark,x,y,z", "specimen,node,x,y,z", "ind,pt,x,y"],
)
@pytest.mark.parametrize(
    "keys",
    [LONG_KEYS, LONG_KEYS[:5] + LONG_KEYS[6:], sorted(LONG_KEYS, key=lambda key: key[::-1])],
    ids=["complete", "missing row", "sorted by landmark"],
)
def test_long_table_is_rejected(tmp_path, header, keys):
    path, _ = write_long_table(tmp_path / "a.csv", header, keys)
    assert "long tables are not supported" in refusal(path)


@pytest.mark.parametrize(
    ("header", "keys"),
    [
        ("specimen,landmark,x,y", LONG_KEYS[:4]),
        ("curve_id,point,x,y,z", LONG_KEYS[:-1]),
        ("row,column,x,y,z", LONG_KEYS),
    ],
)
def test_one_shape_with_two_key_columns_loads(tmp_path, header, keys):
    path, expected = write_long_table(tmp_path / "a.csv", header, keys)
    assert_array_equal(load_shapes(path).points, [expected])

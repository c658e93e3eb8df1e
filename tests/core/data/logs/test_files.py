import gzip
import re

import numpy as np
import pytest

import gnrl


def use_decimal_commas(text):
    return text.replace(",", ";").replace(".", ",")


def insert_line(text, row, line):
    lines = text.split("\n")
    return "\n".join([*lines[: row - 1], line, *lines[row - 1 :]])


VARIANTS = {
    "semicolons and decimal commas": use_decimal_commas,
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces under a comment": lambda text: "# " + text.replace(",", "  "),
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "windows": lambda text: ("Größe in °\n" + text).replace("\n", "\r\n").encode("cp1252"),
    "title": lambda text: "Force and angle over time, run 3\n\n" + use_decimal_commas(text),
    "rostopic header": lambda text: "%" + text,
    "quoted rostopic header": lambda text: text.replace("time", '"%time"'),
    "unit row": lambda text: insert_line(text, 2, "s,m,rad,m/s,1/s,N"),
    "label and unit rows": lambda text: use_decimal_commas(
        insert_line(text, 2, "T,Cart,Pole 1,,,Motor\n(sec),[m],(rad)")
    ),
    "unicode minus": lambda text: text.replace("-", "\N{MINUS SIGN}"),
    "upper case": str.upper,
    "empty rows": lambda text: insert_line(text, 9, "\n,,,,,\n  ") + "\n\n",
    "quoted decimal commas": lambda text: re.sub(r"([^,\n]+)", r'"\1"', text).replace(".", ","),
    "a column of text": lambda text: text.replace("\n", ',"note, in words"\n'),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_file_variants_give_identical_episodes(import_log, table, format_csv, variant):
    assert np.array_equal(
        import_log(VARIANTS[variant](format_csv(table))).episodes.digests, import_log(table).episodes.digests
    )


def test_counts_cover_every_line(import_log, table, format_csv):
    text = "Title\n" + insert_line(format_csv(table[[0, 1, 1, *range(2, 300)]]), 9, "\n# paused")
    (counts,) = import_log(text, step=0.04).counts
    expected = {"rows": 301, "above_header": 1, "empty": 1, "comment": 1, "repeated_time": 1, "left_over": 3}
    assert expected.items() <= counts.items()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0.055,0,oops,0,0,0", "row 10, column 'angle': 'oops' is not a number"),
        ("0.055,0,\0,0,0,0", "row 10, column 'angle': .* is not a number"),
        ("#N/A,0,0,0,0,0", "row 10, column 'time': '#N/A' is not a number"),
        (",0,0,0,0,0", "row 10, column 'time': '' is not a number"),
        ('0.055,"1,234.5",0,0,0,0', "row 10, column 'x': .* Remove the thousands separators"),
        ("s,m,rad,m/s,rad/s,N", "row 10, column 'time': 's' is not a number"),
        ("0.055,0,0,0,nan,0", "row 10, column 'spin': nan is not a finite"),
        ("0.01,0,0,0,0,0", "row 10, column 'time': time runs backwards"),
        ("0.055,0,0", "row 10, column 'speed': the row ends"),
        ("0,055,0,0,0,0,0", "row 10: it has 7 cells"),
        ('0.055,"1,234",0,0,0,0', "row 10, column 'x': '1,234' has a comma"),
        ('0.055,"0,0,0,0,0', "row 10: .* unmatched quote"),
    ],
)
def test_invalid_row_error_gives_line_number_and_column(import_log, table, format_csv, line, message):
    with pytest.raises(ValueError, match=f"log.csv, {message}"):
        import_log(insert_line("Title\n\n" + format_csv(table), 10, line))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\ntime,x,angle,speed,spin\n", "row 2: there is no column 'force'. It has: 'time', 'x'"),
        ("time,x,x,angle,speed,spin,force\n", "2 columns are named 'x'"),
        ("time,x,angle,speed,spin,force\n", "has 0 rows of data"),
        ("", "log.csv is empty"),
        ("a," * 10_001, "limit of 10,000 columns"),
        ("\n0,0.1,0.2,0,0,1\n0.01,0.1,0.2,0,0,1\n", "has no header row: row 2 holds values"),
        ("2025-03-01T10:00:00,arm,0.1,0.2\n" * 2, "has no header row"),
        (gzip.compress(b"time,x,angle,speed,spin,force\n", mtime=0), "is a binary file"),
        (b"\x89MCAP0\r\n\x01\0\0\0\ntime,x\n" + bytes(range(256)), "is a binary file"),
        (bytes(2 << 20), "is a binary file"),
    ],
    ids=["missing", "duplicate", "no rows", "empty", "wide", "headerless", "iso", "gzip", "mcap", "zeros"],
)
def test_invalid_header_raises(import_log, text, message):
    with pytest.raises(ValueError, match=message):
        import_log(text)


def test_oversized_file_raises_before_reading(tmp_path, import_options):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(9 << 30)
    with pytest.raises(ValueError, match="limit of 8 GiB"):
        gnrl.import_logs(tmp_path / "huge.csv", **import_options)


def test_npz_and_csv_give_identical_episodes(tmp_path, import_log, table, episode):
    np.savez(
        tmp_path / "log.npz",
        State_a=table[:, 1:5],
        u_a=episode.actions,
        State_b=table[:9, 1:5],
        u_b=table[:9, 5],
    )
    names = {"positions": "state_*[:2]", "velocities": ["state_*[2]", "state_*[3:]"], "controls": "u_*"}
    episodes = gnrl.import_logs(tmp_path / "log.npz", robot=episode.robot, step=episode.dt, **names).episodes
    assert episodes.lengths.tolist() == [150, 150, 8]
    assert np.array_equal(episodes.digests[:2], import_log(table).episodes.digests)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"positions": "p"}, "no column 'p'"),
        ({"positions": "q[1:5]"}, "not within the 2 columns"),
        ({"positions": "q", "controls": "short"}, "'short' has 3 rows"),
        ({"positions": "objects"}, "cannot be read as a numeric array"),
        ({"positions": "broken"}, "row 1, column 'broken': nan"),
    ],
)
def test_invalid_npz_raises(tmp_path, names, message):
    np.savez(tmp_path / "log.npz", q=np.ones((9, 2)), short=np.ones(3), objects=[None, 1], broken=[0, np.nan])
    with pytest.raises(ValueError, match=message):
        gnrl.import_logs(tmp_path / "log.npz", step=0.01, **names)

"""Column names that polars would take for patterns, through the command."""

from commands import n_filled, run

from unmiss.example import example_table


def test_a_name_like_a_pattern_is_only_a_name(tmp_path):
    names = {"income": "^a$", "area": "*", "education": "^.*$"}
    example_table(200).rename(names).write_csv(source := tmp_path / "in.csv")
    assert set(names.values()) <= set(n_filled(run("fill", source, "-o", tmp_path / "out.csv", "--method", "mode")))

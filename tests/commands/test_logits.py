import pytest

from tests.helpers import pf_json

DECIDED, OPEN = "0\t0\t5\t1.0\t5,6\t9.0,0.5\n", "0\t1\t5\t1.0\t5,6\t1.0,0.9\n"


@pytest.mark.parametrize(
    ("reference", "candidate", "conclusion"),
    [
        (DECIDED + OPEN, DECIDED + OPEN.replace("5,6", "6,5"), "passed"),
        (DECIDED + OPEN, DECIDED + OPEN.replace("0.9", "-inf"), "passed"),
        (DECIDED + OPEN, DECIDED + OPEN.replace("1.0,0.9", "nan,nan"), "failed"),
        (DECIDED + OPEN, DECIDED + OPEN.replace("1.0,0.9", "inf,0.9"), "failed"),
        (DECIDED + OPEN, DECIDED.replace("0.5", "nan") + OPEN, "failed"),
        (DECIDED + OPEN, DECIDED.replace("1.0", "-nan") + OPEN, "failed"),
        (OPEN, OPEN, "undecided"),
    ],
)
def test_only_sound_numbers_at_decided_positions_pass(tmp_path, reference, candidate, conclusion):
    (tmp_path / "old").write_text(reference)
    (tmp_path / "new").write_text(candidate)
    found = pf_json("logits", tmp_path / "old", tmp_path / "new", code=int(conclusion != "passed"))
    assert found["conclusion"] == conclusion


def test_a_reference_with_a_nan_is_none(tmp_path):
    (tmp_path / "old").write_text(DECIDED.replace("0.5", "nan"))
    assert "no reference" in pf_json("logits", tmp_path / "old", tmp_path / "old", code=2)["error"]

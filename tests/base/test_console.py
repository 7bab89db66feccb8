import pytest

from tf_offrl.base import console


@pytest.mark.parametrize(
    ("value", "shown"),
    [(-1224.26, "-1224.3"), (1, "1.0"), (0, "0.0"), (0.7818, "0.78"), (-0.00671, "-0.0067")],
)
def test_a_small_return_keeps_its_digits(value, shown):
    assert console.rounded(value) == shown

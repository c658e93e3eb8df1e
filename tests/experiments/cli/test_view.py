import pytest


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("", "Name the env to control"),
        ("--data data.npz --planner mppi", "Leave out --planner"),
        ("gnrl-arm --port 70000", "--port cannot be 70000"),
    ],
)
def test_invalid_options_are_refused(cli, arguments, expected_message):
    assert expected_message in cli.get_error(f"view model {arguments}")

"""The identified physical parameters of a model, as a table in a command's result."""

from typing import Any

from gnrl.models import LearnedModel
from gnrl.models.force.parameters import Parameter


def describe_parameters(model: LearnedModel) -> dict[str, Any]:
    """Return `parameters`, with a row for each identified parameter of `model`, or {} if it has none."""
    rows = [
        ({"robot": robot.name} if len(model.robots) > 1 else {}) | describe_parameter(parameter)
        for robot, identification in zip(model.robots, model.identifications, strict=True)
        if identification is not None
        for parameter in identification.parameters
    ]
    return {"parameters": rows} if rows else {}


def describe_parameter(parameter: Parameter) -> dict[str, Any]:
    status = "determined" if parameter.is_determined else "undetermined"
    return {
        "name": parameter.name,
        "unit": parameter.unit,
        "nominal": parameter.nominal,
        "value": parameter.value,
        "lower_90": parameter.lower,
        "upper_90": parameter.upper,
        "status": "frozen" if parameter.is_frozen else status,
    }

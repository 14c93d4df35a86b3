"""Declares the node's parameters in rclpy, and validates changes at run time."""

from collections.abc import Sequence
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult

from clearpane.results.errors import BadParameterError
from clearpane.ros.settings import RUNTIME_PARAMETERS, NodeSettings, is_builtin_parameter, parse_settings


class NodeParameters:
    """Keeps `settings` equal to the parameters of `node`, which must declare its overrides automatically.

    `node` must also allow undeclared parameters. An unset parameter is not declared, since `ros2 param dump` would
    write a null that does not load.

    Attributes:
        settings: An immutable snapshot. A change replaces it, so any thread can read it without a lock.

    Raises:
        BadParameterError: A parameter is unknown or invalid.
    """

    def __init__(self, node: Any) -> None:
        self._values = {name: parameter.value for name, parameter in node.get_parameters_by_prefix("").items()}
        self.settings: NodeSettings = parse_settings(self._values)
        for name, value in self.settings.to_parameters().items():
            # Dynamic typing accepts `1` for a float.
            descriptor = ParameterDescriptor(dynamic_typing=True, read_only=name not in RUNTIME_PARAMETERS)
            if name in self._values:
                node.set_descriptor(name, descriptor)
            elif value is not None:
                node.declare_parameter(name, value, descriptor)
        node.add_on_set_parameters_callback(self._validate_changes)
        node.add_post_set_parameters_callback(self._apply_changes)

    def _validate_changes(self, parameters: Sequence[Any]) -> SetParametersResult:
        try:
            for parameter in parameters:
                if parameter.name not in RUNTIME_PARAMETERS and not is_builtin_parameter(parameter.name):
                    raise BadParameterError(
                        f"parameter {parameter.name}: only {sorted(RUNTIME_PARAMETERS)} can change at run time"
                    )
                if parameter.value is None:
                    raise BadParameterError(f"parameter {parameter.name}: it cannot be unset")
            parse_settings(self._merge_values(parameters))
        except BadParameterError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _apply_changes(self, parameters: Sequence[Any]) -> None:
        self._values = self._merge_values(parameters)
        self.settings = parse_settings(self._values)

    def _merge_values(self, parameters: Sequence[Any]) -> dict[str, Any]:
        return self._values | {parameter.name: parameter.value for parameter in parameters}

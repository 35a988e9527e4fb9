"""The migration of the state of thermo targets from format 1 to format 2."""

import ast
import json
from typing import Any


class _NameRemover(ast.NodeTransformer):
    """A transformer from `Class(a=1, b=2)` to `(1, 2)`, and from `np.float64(1)` to `1`."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if node.args:
            return self.visit(node.args[0])
        return ast.Tuple([self.visit(keyword.value) for keyword in node.keywords], ast.Load())


def _convert_key(key: str, has_run_length: bool = False) -> str:
    """Convert the `repr()` of nested named tuples to JSON arrays, without executing it."""
    try:
        values = list(ast.literal_eval(_NameRemover().visit(ast.parse(key, mode="eval"))))
        if has_run_length:  # Format 1 has an integer there if the option `picoseconds` was one.
            values[1] = float(values[1])
        return json.dumps(values)
    except (SyntaxError, ValueError, IndexError, OverflowError, RecursionError, MemoryError):
        raise KeyError(key[:80]) from None


def migrate_thermo_targets(checkpoint: dict[str, Any]) -> None:
    """Convert the keys of runs and initial estimates from `repr()` to JSON arrays of values."""
    for state in checkpoint["state_dict"].values():
        if not (isinstance(state, dict) and {"runs", "first_values"} <= state.keys()):
            continue
        state["first_values"] = {
            _convert_key(key): value for key, value in state["first_values"].items()
        }
        if sampler_state := state["runs"]:
            sampler_state["runs"] = {
                _convert_key(key, has_run_length=True): name
                for key, name in sampler_state["runs"].items()
            }

"""The user's own index formulas. They are walked as a tree of known operations, and never run as code."""

import ast
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from cropmap.arrays import Array

# In characters. It also bounds how deeply a formula can nest.
MAX_LENGTH = 400
_OPERATORS: dict[type, Callable[..., Array]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
FUNCTIONS: dict[str, np.ufunc] = {
    "sqrt": np.sqrt,
    "abs": np.abs,
    "log": np.log,
    "exp": np.exp,
    "min": np.minimum,
    "max": np.maximum,
}


class Formula:
    """An expression in band names, which are its `roles`. Call it with one array for each."""

    def __init__(self, text: str) -> None:
        """Raises ValueError, saying what is wrong with the text."""
        if len(text) > MAX_LENGTH:
            raise ValueError(f"it is longer than {MAX_LENGTH} characters")
        roles: list[str] = []

        def record_role(name: str) -> np.float32:
            roles.append(name)
            return np.float32(1)

        try:
            self._tree = ast.parse(text.strip().replace("^", "**"), mode="eval").body
            # A trial run checks every operation and finds the bands.
            with np.errstate(all="ignore"):
                _evaluate(self._tree, record_role)
        except (SyntaxError, RecursionError, MemoryError, OverflowError) as error:
            raise ValueError("it is not a complete arithmetic expression") from error
        if not roles:
            raise ValueError("it uses no band")
        self.roles = tuple(dict.fromkeys(roles))

    def __call__(self, *layers: Array) -> Array:
        layer_of_role = dict(zip(self.roles, layers, strict=True))
        return _evaluate(self._tree, layer_of_role.__getitem__)

    def renamed(self, names: Mapping[str, str]) -> str:
        """The formula's text with these names replaced."""
        tree = ast.parse(ast.unparse(self._tree), mode="eval")
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                node.id = names.get(node.id, node.id)
        return ast.unparse(tree)


parse = lru_cache(256)(Formula)


def _evaluate(node: ast.expr, look_up: Callable[[str], Any]) -> Any:
    match node:
        case ast.Constant(value=int() | float() as number):
            return np.float32(number)
        case ast.Name(id=name):
            return look_up(name)
        case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
            return _OPERATORS[type(operator)](_evaluate(left, look_up), _evaluate(right, look_up))
        case ast.UnaryOp(op=operator, operand=operand) if type(operator) in _OPERATORS:
            return _OPERATORS[type(operator)](_evaluate(operand, look_up))
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if (
            name in FUNCTIONS and len(arguments) == FUNCTIONS[name].nin
        ):
            return FUNCTIONS[name](*(_evaluate(argument, look_up) for argument in arguments))
    raise ValueError(f"'{ast.unparse(node)}' is not a band, a number, + - * / ^ or one of {', '.join(FUNCTIONS)}")

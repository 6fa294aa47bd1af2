"""The user's own index formulas. They are walked as a tree of known operations, and never run as code."""

import ast
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from cropmap.arrays import Array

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
    def __init__(self, text: str) -> None:
        """Raises ValueError, saying what is wrong with the text."""
        if len(text) > MAX_LENGTH:
            raise ValueError(f"it is longer than {MAX_LENGTH} characters")
        try:
            self._tree = ast.parse(text.strip().replace("^", "**"), mode="eval").body
            met: dict[str, None] = {}
            with np.errstate(all="ignore"):
                _evaluate(self._tree, lambda name: met.setdefault(name) or np.float32(1))
        except (SyntaxError, RecursionError, MemoryError, OverflowError) as error:
            raise ValueError("it is not a complete arithmetic expression") from error
        if not met:
            raise ValueError("it uses no band")
        self.roles = tuple(met)

    def __call__(self, *layers: Array) -> Array:
        return _evaluate(self._tree, dict(zip(self.roles, layers, strict=True)).__getitem__)

    def renamed(self, names: Mapping[str, str]) -> str:
        tree = ast.parse(ast.unparse(self._tree), mode="eval")
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                node.id = names.get(node.id, node.id)
        return ast.unparse(tree)


parse = lru_cache(256)(Formula)


def _evaluate(node: ast.expr, layer: Callable[[str], Any]) -> Any:
    match node:
        case ast.Constant(value=int() | float() as number):
            return np.float32(number)
        case ast.Name(id=name):
            return layer(name)
        case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
            return _OPERATORS[type(operator)](_evaluate(left, layer), _evaluate(right, layer))
        case ast.UnaryOp(op=operator, operand=operand) if type(operator) in _OPERATORS:
            return _OPERATORS[type(operator)](_evaluate(operand, layer))
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if (
            name in FUNCTIONS and len(arguments) == FUNCTIONS[name].nin
        ):
            return FUNCTIONS[name](*(_evaluate(argument, layer) for argument in arguments))
    raise ValueError(f"'{ast.unparse(node)}' is not a band, a number, + - * / ^ or one of {', '.join(FUNCTIONS)}")

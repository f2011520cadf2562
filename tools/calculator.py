"""Decimal arithmetic, so that a model never has to work out a figure itself."""

import ast
import decimal
import operator
from collections.abc import Callable
from decimal import Decimal

from signoff.core.errors import ToolError
from signoff.tools.tool import tool

MAX_EXPRESSION_CHARS = 2000
EXACT_DIGITS = 200
ROUNDED_DIGITS = 20

_SYNTAX = "Use plain numbers (no units or thousands separators; 15% is 0.15), + - * / // ^, brackets, and the functions"
_SYMBOLS = {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)} | str.maketrans({"×": "*", "÷": "/", "−": "-"})


def _round(number: Decimal, places: Decimal = Decimal(0), rounding: str = decimal.ROUND_HALF_UP) -> Decimal:
    return number.scaleb(places).to_integral_value(rounding).scaleb(-places)


def _floor(number: Decimal) -> Decimal:
    return _round(number, rounding=decimal.ROUND_FLOOR)


# There is no `%`: `200 * 15% + 3` would be read as a remainder, and give a wrong figure in silence.
_OPERATORS: dict[type[ast.AST], Callable[..., Decimal]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: lambda left, right: _floor(left / right),
    ast.Pow: operator.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
_FUNCTIONS: dict[str, Callable[..., Decimal]] = {
    "abs": abs,
    "min": min,
    "max": max,
    "round": _round,
    "floor": _floor,
    "ceil": lambda number: -_floor(-number),
    "mod": lambda left, right: left - right * _floor(left / right),
    "sqrt": Decimal.sqrt,
    "exp": Decimal.exp,
    "ln": Decimal.ln,
    "log10": Decimal.log10,
}


@tool(read_only=True)
def calculator(expression: str) -> str:
    """Works out an arithmetic expression in exact decimals. Use it for every figure that you would have to compute.

    Args:
        expression: Such as `round(19.99 * 3 * (1 - 0.15), 2)`. It takes + - * / // ^ and abs, min, max, round,
            floor, ceil, mod, sqrt, exp, ln, log10.
    """
    if len(expression) > MAX_EXPRESSION_CHARS:
        raise ToolError(f"The expression is longer than {MAX_EXPRESSION_CHARS:,} characters. Work it out in parts.")
    source = " ".join(expression.translate(_SYMBOLS).replace("^", "**").split())
    traps = [decimal.Overflow, decimal.Underflow, decimal.DivisionByZero, decimal.InvalidOperation]
    try:
        with decimal.localcontext(decimal.Context(EXACT_DIGITS, Emin=-9999, Emax=9999, traps=traps)) as context:
            return _written(+_evaluate(ast.parse(source, mode="eval").body, source.encode()), context)
    except ZeroDivisionError:
        raise ToolError("Division by zero.") from None
    except (decimal.Overflow, decimal.Underflow):
        raise ToolError("A number is out of range: its exponent is beyond 9,999.") from None
    except decimal.InvalidOperation:
        raise ToolError("The result is not defined.") from None
    except (RecursionError, MemoryError):
        raise ToolError("The expression has too many terms. Work it out in parts.") from None
    except (SyntaxError, TypeError, ValueError):
        raise ToolError(f"Cannot read {expression!r:.200}. {_SYNTAX} {', '.join(_FUNCTIONS)}.") from None


def _evaluate(node: ast.expr, source: bytes) -> Decimal:
    match node:
        case ast.Constant(value) if type(value) in (int, float):
            return Decimal(source[node.col_offset : node.end_col_offset].decode())  # as typed, never through a float
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_evaluate(left, source), _evaluate(right, source))
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_evaluate(operand, source))
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            return _FUNCTIONS[name](*(_evaluate(each, source) for each in arguments))
    raise SyntaxError


def _written(result: Decimal, context: decimal.Context) -> str:
    if not result.is_finite():
        raise decimal.InvalidOperation
    result = result.normalize()
    rounded = context.flags[decimal.Inexact] and len(result.as_tuple().digits) > ROUNDED_DIGITS
    if rounded:
        context.prec = ROUNDED_DIGITS
        result = result.normalize()
    return f"{'about ' if rounded else ''}{result:{'f' if abs(result.adjusted()) < context.prec else 'e'}}"

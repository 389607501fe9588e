"""A Jinja environment in which every operation pays from one budget, before it runs."""

import re
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sized
from functools import wraps
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any, cast

import jinja2
from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.environment import TemplateModule
from jinja2.exceptions import SecurityError
from jinja2.filters import do_forceescape, make_attrgetter
from jinja2.lexer import Token, TokenStream
from jinja2.runtime import Context, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment, SandboxedFormatter

MAX_OUTPUT_CHARS = 4 << 20
GLOBALS = {"range": range, "dict": dict}
# A long table gets the steps that it needs as it is written, and work that writes nothing is stopped early.
_FREE_STEPS = 600_000
_STEPS_PER_VALUE = 30
_MAX_STEPS = 10_000_000
_MAX_EXPONENT = 64
_MAX_BITS = 8192
_MAX_DEPTH = 20

# Work is counted in characters handled. These are the prices of a step, and of one value or syntax node.
_STEP = 128
_ITEM = 16

# Filters and tests that take the same time for any value.
_CONSTANT_TIME = {"callable", "count", "d", "default", "defined", "first", "last", "length", "none", "undefined"}
# Any other filter may walk a string as a list of characters.
_TEXT_FILTERS = {"center", "format", "indent", "lower", "replace", "safe", "string", "tojson", "trim", "upper"}
# Templates call these for every line, and `status` may render hundreds of times, so they skip the general checks.
_LINE_TESTS = {"startswith", "endswith"}
# Jinja adds these to the arguments of a call.
_SCOPES = {"_loop_vars", "_block_vars"}
_FUNCTIONS = (BuiltinMethodType, FunctionType, MethodType, type)

# By its id and depth: a collection that was weighed, which this keeps alive, with its size and price.
_Seen = dict[tuple[int, int], tuple[object, int, int]]


def limit(size: int) -> None:
    if size > MAX_OUTPUT_CHARS:
        raise SecurityError(f"its output is over the limit of {MAX_OUTPUT_CHARS >> 20} MiB")


class Budget(threading.local):
    """The work of one rendering. Threads share a sandbox, so each has its own count."""

    spent = 0
    _allowed = _FREE_STEPS * _STEP

    def reset(self) -> None:
        self.spent, self._allowed = 0, _FREE_STEPS * _STEP

    def written(self, value: Any) -> Any:
        """Pay for the value of a placeholder, and allow the work for another."""
        if str(self.weighed(value)):
            self._allowed = min(self._allowed + _STEPS_PER_VALUE * _STEP, _MAX_STEPS * _STEP)
        return value

    def spend(self, work: int) -> None:
        self.spent += work
        if self.spent > self._allowed:
            raise SecurityError(f"it takes more than {self._allowed // _STEP} steps")

    def weigh(self, value: Any, depth: int = 0, seen: _Seen | None = None) -> int:
        """Pay for reading a value, and return about how long it is as text. A shared item counts each time."""
        if isinstance(value, str | bytes):
            size = len(value)
        elif isinstance(value, int):
            if value.bit_length() > _MAX_BITS:
                raise SecurityError("a number is too large")
            size = value.bit_length() // 3
        elif isinstance(value, jinja2.Undefined):
            size = 0
        elif isinstance(value, range):  # Its numbers are made one at a time, and seldom become text.
            size = len(value) * max(2, max(value.start.bit_length(), value.stop.bit_length()) // 16)
        elif isinstance(value, Collection):
            return self._weigh_items(value, depth, {} if seen is None else seen)
        elif isinstance(value, _FUNCTIONS):  # As text it would be Python's description of it.
            raise SecurityError(f"`{value.__name__}` is a function here, not a key or a value")
        else:
            size = len(str(value))
        limit(size)
        self.spend(_ITEM + size)
        return size

    def _weigh_items(self, value: Collection[Any], depth: int, seen: _Seen) -> int:
        if depth > _MAX_DEPTH:
            raise SecurityError(f"a value is nested more than {_MAX_DEPTH} deep")
        if known := seen.get((id(value), depth)):
            _, size, price = known
            self.spend(price)
            return size
        spent_before = self.spent
        self.spend(_ITEM * (len(value) + 1))
        if isinstance(value, Mapping):
            size = sum(self.weigh(item, depth + 1, seen) + 2 for pair in value.items() for item in pair)
        else:
            size = sum(self.weigh(item, depth + 1, seen) + 1 for item in value)
        limit(size)
        seen[id(value), depth] = value, size, self.spent - spent_before
        return size

    def weighed(self, value: Any) -> Any:
        if type(value) is str and len(value) <= MAX_OUTPUT_CHARS:  # Nearly every value.
            self.spend(_ITEM + len(value))
        else:
            self.weigh(value)
        return value


class _Generator(CodeGenerator):
    """Adds payments for what Jinja compiles to plain Python, out of a sandbox's sight."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._to_weigh: set[int] = set()
        self._called: set[int] = set()

    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> None:
        self._to_weigh.update(map(id, _operands(node)))
        if isinstance(node, nodes.Call):
            self._called.add(id(node.node))
        if id(node) in self._to_weigh and not isinstance(node, nodes.Const | nodes.Slice):
            self.write("environment.budget.weighed(")
            super().visit(node, *args, **kwargs)
            self.write(")")
        else:
            super().visit(node, *args, **kwargs)

    def blockvisit(self, body: Iterable[nodes.Node], frame: Frame) -> None:
        self.writeline(f"environment.budget.spend({_STEP // 2 + _price(body)})")
        super().blockvisit(body, frame)

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        self.write("environment.getattr(" if id(node) in self._called else "environment.key_or_attribute(")
        self.visit(node.node, frame)
        self.write(f", {node.attr!r})")

    def visit_For(self, node: nodes.For, frame: Frame) -> None:
        if node.test:  # A turn that the test rejects never reaches the body.
            node.test = nodes.Or(_payment([node.target, node.test]), node.test)
        super().visit_For(node, frame)

    def macro_body(self, node: nodes.Macro | nodes.CallBlock, frame: Frame) -> Any:
        if node.args:
            node.body.insert(0, nodes.ExprStmt(_payment([*node.args, *node.defaults]), lineno=node.lineno))
        return super().macro_body(node, frame)


def _operands(node: nodes.Node) -> list[nodes.Node | None]:
    """What this node copies, compares, hashes or unpacks."""
    match node:
        case nodes.Concat():
            return [*node.nodes]
        case nodes.Compare() | nodes.Operand():
            return [node.expr]
        case nodes.Getitem():
            return [node.node if isinstance(node.arg, nodes.Slice) else node.arg]
        case nodes.For():
            return [node.iter]
        case nodes.Dict():
            return [pair.key for pair in node.items]
        case nodes.Call() | nodes.Filter() | nodes.Test():
            return [node.dyn_args, node.dyn_kwargs]
        case nodes.Include() | nodes.Import() | nodes.FromImport() | nodes.Extends():
            return [node.template]
    return []


def _price(body: Iterable[nodes.Node]) -> int:
    """Of one pass through these nodes. The blocks inside them pay when they are entered."""
    price = 0
    for node in body:
        text = node.data if isinstance(node, nodes.TemplateData) else getattr(node, "value", "")
        price += _ITEM + (len(text) if isinstance(text, str) else 0)
        price += _price(node.iter_child_nodes(exclude=("body", "else_")))
    return price


def _payment(body: list[nodes.Node]) -> nodes.Call:
    return nodes.Call(nodes.EnvironmentAttribute("budget.spend"), [nodes.Const(_price(body))], [], None, None)


class _Template(jinja2.Template):
    def _get_default_module(self, ctx: Context | None = None) -> TemplateModule:
        return self.make_module()  # Jinja would keep it, and replay its output for free.


class _TrialFormatter(SandboxedFormatter):
    """Pays for `str.format` field by field, since a width can itself be a field."""

    def __init__(self, sandbox: "Sandbox") -> None:
        super().__init__(sandbox)
        self._budget = sandbox.budget

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        self._budget.spend(_STEP)
        return super().convert_field(self._budget.weighed(value), conversion)

    def format_field(self, value: Any, format_spec: str) -> Any:
        limit(_sum_of_numbers(format_spec))
        return self._budget.weighed(super().format_field(value, format_spec))


class Sandbox(ImmutableSandboxedEnvironment):
    code_generator_class = _Generator
    template_class = _Template
    intercepted_binops = frozenset(ImmutableSandboxedEnvironment.default_binop_table)

    def __init__(self, **options: Any) -> None:
        self.budget = Budget()
        # Both options also keep Jinja from working out constants while it compiles.
        finalize = jinja2.pass_context(lambda _, value: self.budget.written(value))
        super().__init__(optimized=False, finalize=finalize, **options)
        self.globals = dict(GLOBALS)
        self.filters = {name: self._metered(name, function) for name, function in self.filters.items()}
        self.tests = {name: self._metered(name, function) for name, function in self.tests.items()}

    def _tokenize(self, source: str, name: str | None, *args: Any, **kwargs: Any) -> TokenStream:
        def paid(token: Token) -> Token:
            self.budget.spend(4 * _STEP)
            return token

        # One file has endless names, and each is compiled anew.
        self.budget.spend(100 * _STEP + 2 * len(source))
        stream = super()._tokenize(source, name, *args, **kwargs)
        return TokenStream(map(paid, stream), name, stream.filename)

    def _load_template(self, *args: Any, **kwargs: Any) -> jinja2.Template:
        self.budget.spend(4 * _STEP)
        return super()._load_template(*args, **kwargs)

    def getitem(self, obj: Any, argument: Any) -> Any:
        self.budget.spend(_ITEM)  # A filter's `attribute` can be a path of any length.
        return super().getitem(obj, argument)

    def key_or_attribute(self, obj: Any, name: str) -> Any:
        """`site.values` is the table's own key, if it has one. Only `site.values()` is the method."""
        return obj[name] if isinstance(obj, Mapping) and name in obj else self.getattr(obj, name)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        return not attr.startswith("_") if type(obj) is str else super().is_safe_attribute(obj, attr, value)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        self.budget.spend(_STEP + _ITEM * (len(args) + len(kwargs)))
        if type(function) is BuiltinMethodType and function.__name__ in _LINE_TESTS and kwargs.keys() <= _SCOPES:
            return function(*map(self.budget.weighed, args))
        if not isinstance(function, Macro):  # A macro pays for what it does with its arguments.
            self._prepay_method(function, args, {key: value for key, value in kwargs.items() if key not in _SCOPES})
        return self._result(super().call(context, function, *args, **kwargs))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        sizes = self.budget.weigh(left), self.budget.weigh(right)
        if operator == "**" and (abs(right) > _MAX_EXPONENT or abs(left) > 1 << _MAX_EXPONENT):
            raise SecurityError("a power is too large")
        if operator == "%" and isinstance(left, str | bytes):
            limit(_printf_size(left, right if isinstance(right, tuple) else [right], sizes[1]))
        if operator == "*":
            for sequence, size, times in ((left, sizes[0], right), (right, sizes[1], left)):
                if isinstance(times, int) and isinstance(sequence, Sized):
                    limit(size * times)
        return self.budget.weighed(super().call_binop(context, operator, left, right))

    def _metered(self, name: str, function: Any) -> Any:
        if name in _CONSTANT_TIME:
            return function
        first = int(hasattr(function, "jinja_pass_arg"))

        @wraps(function)
        def metered(*args: Any, **kwargs: Any) -> Any:
            subject, *others = args[first:]
            walks_text = isinstance(subject, str | bytes) and name in self.filters and name not in _TEXT_FILTERS
            self.budget.spend(_STEP + (_ITEM * len(subject) if walks_text else 0))
            self._prepay(name, subject, others, kwargs)
            return self._result(function(*args, **kwargs))

        return metered

    def _result(self, value: Any) -> Any:
        """A lazy result becomes a list: what takes it next must know its size beforehand."""
        if not isinstance(value, Iterator):
            return self.budget.weighed(value)
        items = []
        for item in value:
            self.budget.spend(_STEP // 2)
            items.append(self.budget.weighed(item))
        return items

    def _prepay_method(self, method: Any, args: tuple[Any, ...], named: Mapping[str, Any]) -> None:
        if not hasattr(method, "__self__"):  # Jinja hands out `str.format` in a wrapper.
            method = getattr(method, "__wrapped__", method)
        name, owner = getattr(method, "__name__", ""), getattr(method, "__self__", None)
        if name in ("format", "format_map") and isinstance(owner, str):
            fields = args[0] if args and name == "format_map" else named
            _TrialFormatter(self).vformat(self.budget.weighed(owner), args, fields)
        elif name == "join" and args:  # The filter takes them the other way round.
            self._prepay(name, args[0], [owner], named)
        else:  # A look-up does not read the whole table.
            self._prepay(name, None if name == "get" or isinstance(owner, type) else owner, args, named)

    def _prepay(self, name: str, subject: Any, args: Iterable[Any], named: Mapping[str, Any]) -> None:
        """Refuse a filter or method whose result or time is a product of its arguments, while that is still cheap."""
        weigh, spend = self.budget.weigh, self.budget.spend
        others = [*args, *named.values()]
        size, sizes = weigh(subject), [weigh(other) for other in others]
        widest = max([0, *sizes, *(abs(other) for other in others if isinstance(other, int))])
        match name:
            case "batch" | "center" | "ljust" | "rjust" | "slice" | "to_bytes" | "zfill":
                limit(widest)
            case "expandtabs":
                limit(_text(subject).count("\t") * widest)
            case "indent":
                limit((len(_text(subject).splitlines()) + 1) * widest)
            case "join" if isinstance(subject, Sized):
                limit((len(subject) - 1) * widest)
                if attribute := named.get("attribute", others[1] if len(others) > 1 else None):
                    weigh(list(map(make_attrgetter(self, attribute), cast(Iterable[Any], subject))))
            case "replace" if len(others) > 1:
                old = _text(named.get("old", others[0]))
                # Under `autoescape`, the search is in the escaped text.
                matches = max(text.count(old) for text in (_text(subject), do_forceescape(_text(subject))))
                limit(matches * weigh(named.get("new", others[1])))
            case "translate" if others and isinstance(others[0], Collection):
                table = others[0].values() if isinstance(others[0], Mapping) else others[0]
                limit(size * max(map(weigh, table), default=0))
            case "format":
                limit(_printf_size(subject, others, sum(sizes)))
            case "tojson":
                limit(size * widest * _MAX_DEPTH)
            case "pprint":
                spend(size * _STEP)
            case "round":
                spend(widest**2)
            case "sum" if any(isinstance(other, list | tuple) for other in others):
                spend(len(subject) * (size + widest) // _ITEM)
            case "lstrip" | "rfind" | "rindex" | "rpartition" | "rsplit" | "rstrip" | "strip" | "trim":
                spend(size * max(sizes, default=0) // _ITEM)
            case "wordwrap":
                spend(sum(len(line) ** 2 for line in _text(subject).splitlines()))
                limit(size * max(sizes, default=0))
            case "striptags" | "urlize":
                spend(size * (size + sum(sizes)))
            case "encode" | "decode" if others and others[0] not in ("ascii", "utf-8"):
                spend(size**2)


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _sum_of_numbers(text: str) -> int:
    return sum(int(digits[0]) for digits in re.finditer(r"\d+", text))


def _printf_size(form: Any, values: Iterable[Any], values_size: int) -> int:
    """At least what `form % values` adds to the form."""
    text = _text(form)
    widths = " ".join(re.findall(r"[%)][-+# 0]*+([\d.*]+)", text))
    starred = sum(abs(value) for value in values if isinstance(value, int)) if "*" in widths else 0
    return _sum_of_numbers(widths) + starred + values_size * max(text.count("%("), 1)

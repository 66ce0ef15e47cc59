"""The table of recipes, and the ways to enter one. Import it from `catalogue`, which fills it."""

from tests.tensor.ops.calls import ANY, Call, Operand, Recipe

RECIPES = {}


def recipe(names, kinds="bifc", **facts):
    """The decorated function gives the arguments, and then the keywords, of each function in `names`; or a Call."""

    def enter(describe):
        for name in names.split():

            def make(choose, name=name):
                described = describe(choose)
                return described if isinstance(described, Call) else Call(name, described[:-1], described[-1])

            RECIPES[name] = Recipe(name, kinds, make, **facts)
        return describe

    return enter


def unary(names, kinds, bounds=ANY, **facts):
    recipe(names, kinds, **facts)(lambda choose: (Operand(choose.shape(), bounds), {}))


def binary(names, kinds, first=ANY, second=ANY, **facts):
    @recipe(names, kinds, **facts)
    def _(choose):
        shape = choose.shape()
        return Operand(choose.broadcastable_to(shape), first), Operand(choose.broadcastable_to(shape), second), {}


def reduction(names, kinds, empty=True, **facts):
    @recipe(names, kinds, **facts)
    def _(choose):
        shape = choose.shape(empty=empty)
        return Operand(shape), {"axis": choose.reduced_axes(shape), "keepdims": choose.flag()}

"""The declarations that make up a network: inputs, levels and subscriptions."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cached_property
from math import prod
from typing import Annotated, Any, Literal

from msgspec import Meta

from cortex.errors import ConfigError, UnknownNameError, prefix_errors
from cortex.protocol import Model, NonNegativeInt, Params, Port, PositiveInt, Role
from cortex.protocol.params import validate_argument
from cortex.protocol.ports import NumberType, PortKind

Name = Annotated[str, Meta(min_length=1, max_length=64)]
Pair = tuple[PositiveInt, PositiveInt]
Radius = Annotated[int, Meta(ge=0, le=2**20)]
Outline = Literal["rectangle", "hexagon"]


class Input(Params):
    """A named grid of units that the caller fills at every step. By default each is a pixel.

    Parameters
    ----------
    name : str
        Up to 64 characters. Names of inputs and levels must differ in more than case.
    shape : tuple of int
        The grid: (rows, columns), (columns,), or () for a single unit.
    kind : {"bits", "codes", "indices", "dense"}, default "bits"
        The type of each unit's row; see `Port`.
    width : int, default 1
        The number of values per unit. If it is over 1, a frame has shape (*shape, width).
    size : int, default 0
        For "codes" and "indices": the exclusive upper bound of values.
    number : str or None, default None
        For "dense": the dtype. None means "float32".
    """

    name: Name
    shape: Annotated[tuple[PositiveInt, ...], Meta(max_length=2)]
    kind: PortKind = "bits"
    width: PositiveInt = 1
    size: NonNegativeInt = 0
    number: NumberType | None = None

    def check(self) -> None:
        _ = self.port  # Port validates the combination

    @cached_property
    def port(self) -> Port:
        """The type of one unit's row."""
        return Port(self.kind, self.width, self.size, self.number)

    @property
    def grid(self) -> tuple[int, int]:
        """`shape` as (rows, columns)."""
        *_, rows, columns = (1, 1, *self.shape)
        return rows, columns

    @property
    def frame_shape(self) -> tuple[int, ...]:
        """The shape of the array for one step."""
        return (*self.shape, self.width) if self.width > 1 else self.shape


class Subscription(Params):
    """The units of a source that each module of a level reads.

    At most one of `field`, `radius` and `members` may be given. Without them, bottom-up fields
    tile the source, top-down input comes from the modules whose fields contain this one, and
    lateral input and votes come from the whole source.

    Parameters
    ----------
    source : str
        The name of an input or level.
    role : {"up", "lateral", "down", "vote"}, default "up"
        "up" reads the current step, "lateral" and "down" the previous step, and "vote" the
        current round of votes.
    field : (int, int) or None, default None
        The rows and columns of units that each module reads, spread evenly over the source.
    outline : {"rectangle", "hexagon"}, default "rectangle"
        The shape of `field`.
    radius : int or None, default None
        Read the units within this distance of the module's position.
    members : sequence of sequence of int, or None, default None
        For each module, the flat indices of the units that it reads.
    """

    source: Name
    role: Role = "up"
    field: Pair | None = None
    outline: Outline = "rectangle"
    radius: Radius | None = None
    members: tuple[tuple[NonNegativeInt, ...], ...] | None = None

    def check(self) -> None:
        if sum(choice is not None for choice in (self.field, self.radius, self.members)) > 1:
            raise ConfigError("give only one of field, radius and members")


class Level(Params):
    """A grid of modules of one model, and their subscriptions.

    Parameters
    ----------
    name : str
        Up to 64 characters. It also seeds the modules' randomness.
    model : Model
        The algorithm and its parameters.
    grid : (int, int), default (1, 1)
        The rows and columns of modules.
    source : str, False or None, default None
        The input or level that is read bottom-up. None means the previous level, or the only input,
        unless `also` has a bottom-up subscription to that. False means only those in `also`.
    field : (int, int) or None, default None
        The rows and columns of `source` that each module reads. None tiles the source.
    outline : {"rectangle", "hexagon"}, default "rectangle"
        The shape of `field`.
    lateral : int or None, default None
        Read this level's previous step within this radius; 0 is the module itself.
    top_down : bool, default False
        Read the previous step of the upper modules whose fields contain this one.
    votes : int or None, default None
        Receive votes from this level's modules within this radius.
    rounds : int, default 1
        The rounds of voting per step.
    also : sequence of Subscription, default ()
        Additional subscriptions.
    """

    name: Name
    model: Model
    grid: Pair = (1, 1)
    source: Name | Literal[False] | None = None
    field: Pair | None = None
    outline: Outline = "rectangle"
    lateral: Radius | None = None
    top_down: bool = False
    votes: Radius | None = None
    rounds: Annotated[int, Meta(ge=1, le=100)] = 1
    also: tuple[Subscription, ...] = ()

    def __post_init__(self) -> None:
        with prefix_errors(f'level "{self.name}"'):
            if not isinstance(self.model, Model):
                raise ConfigError(f"model must be a cortex.Model, not {self.model!r:.60}")
            super().__post_init__()

    @property
    def has_only_additional_sources(self) -> bool:
        """Whether `also` has a bottom-up subscription, and `source` and `field` are None."""
        has_up_subscription = any(subscription.role == "up" for subscription in self.also)
        return has_up_subscription and self.source is None and self.field is None

    @property
    def modules(self) -> int:
        """The number of modules."""
        return prod(self.grid)

    def to_table(self) -> dict[str, Any]:
        table = super().to_table()
        return table | {"model": self.model.model_name, "params": table["model"]}

    @classmethod
    def from_model_table(
        cls, table: Mapping[str, Any], find_model: Callable[[str], type[Model]]
    ) -> Level:
        """Build a level from a table whose `model` is a name and `params` its parameters."""
        if "name" not in table:
            raise ConfigError('a level lacks the key "name"')
        values, keys = dict(table), [field.name for field in fields(cls)]
        with prefix_errors(f'level "{table["name"]}"'):
            params = values.pop("params", {})
            model = find_model(validate_argument("model", values.get("model", "sparsey"), str))
            for key in values.keys() - keys:
                if key in model.__dataclass_fields__:
                    raise ConfigError(f'"{key}" belongs to the model; put it under params')
                raise UnknownNameError("key", key, [*keys, "params"])
            values["model"] = model.from_table(params)
        return cls(**values)

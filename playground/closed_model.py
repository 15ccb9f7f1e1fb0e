"""The base of the pydantic models that read a stranger's link or file."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, model_validator

_Key = TypeVar("_Key")
_Item = TypeVar("_Item")
# By itself pydantic describes every bad item, which takes hundreds of times the item's size.
Items = Annotated[tuple[_Item, ...], Field(fail_fast=True)]
ItemList = Annotated[list[_Item], Field(fail_fast=True)]
# Spaces have pydantic 2.12, whose `fail_fast` and `FailFast` raise on a dict, though its core can do it.
ItemDict = Annotated[dict[_Key, _Item], GetPydanticSchema(lambda kind, build: {**build(kind), "fail_fast": True})]


class ClosedModel(BaseModel):
    """A model that refuses unknown fields, at the first of them."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _with_one_unknown_field_at_most(cls, fields: Any) -> Any:
        known = cls.__pydantic_fields__
        if not isinstance(fields, dict) or fields.keys() <= known.keys():
            return fields
        unknown = next(name for name in fields if name not in known)
        return {name: fields[name] for name in (*known, unknown) if name in fields}

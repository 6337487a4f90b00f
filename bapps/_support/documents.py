"""Reading TOML and JSON documents into pydantic models, and saying what is wrong with one."""

import json
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from bapps._support.errors import BappsError, check_version, unknown

Model = TypeVar("Model", bound=BaseModel)

MOST_BYTES = 2**20
"""The limit for a settings file."""


def read_toml(path: Path) -> dict[str, Any]:
    """Read a settings file that a user wrote."""
    if path.stat().st_size > MOST_BYTES:
        raise BappsError(f"{path} is over the limit of {MOST_BYTES >> 20} MiB")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise BappsError(f"{path} is not TOML in UTF-8: {error}") from error


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object that bapps wrote."""
    try:
        fields = json.loads(path.read_bytes())
    except RecursionError:
        raise BappsError(f"{path} is damaged: it is nested too deeply") from None
    except ValueError as error:
        raise BappsError(f"{path} is damaged: {error}") from error
    if not isinstance(fields, dict):
        raise BappsError(f"{path} is damaged: it holds no JSON object")
    return fields


def stored_as(model: type[Model], fields: dict[str, Any], path: Path, newest: int) -> Model:
    """Check a stored document: first its format version, up to `newest`, then its fields."""
    check_version(path, fields.get("format_version"), newest)
    return validated(model, fields, f"{path} is damaged")


def validated(model: type[Model], fields: object, where: object) -> Model:
    """Make a model of plain values. An error starts with `where`, and names the key at fault."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise BappsError(f"{where}: {_explain(error, model)}") from error


def key_path(*keys: str | int) -> str:
    """Keys as TOML spells them."""
    spelt = (
        f"[{key}]" if isinstance(key, int) else f".{key}" if key.isidentifier() else f'."{key}"'
        for key in keys
    )
    return "".join(spelt).lstrip(".")


def _explain(error: ValidationError, model: type[BaseModel]) -> str:
    # A misspelt key is also a missing one, and the misspelling is the cause.
    fault = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    where = key_path(*fault["loc"])
    if fault["type"] == "missing":
        return f"{where} is missing"
    if fault["type"] == "extra_forbidden":
        *tables, key = fault["loc"]
        problem = unknown("key", str(key), _keys_of(model, tables))
    elif fault["type"] == "value_error":
        problem = str(fault["ctx"]["error"])
    else:
        problem = f"{fault['msg'].replace('Input should', 'should')}, not {fault['input']!r:.200}"
    return f"{where}: {problem}" if where else problem


def _keys_of(model: type[BaseModel], tables: list[str | int]) -> list[str]:
    """The keys that are allowed in a nested table, found by walking the model's JSON schema."""
    schema = model.model_json_schema()

    def resolved(node: dict[str, Any]) -> dict[str, Any]:
        node = node.get("anyOf", [node])[0]
        return schema["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node

    node = schema
    for key in tables:
        inner = node.get("properties", {}).get(key) or node.get("additionalProperties")
        node = resolved(inner or node.get("items", {}))
    return list(node.get("properties", ()))

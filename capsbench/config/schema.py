"""The JSON Schema of a study file, made from the settings that the reader fills."""

import json
from collections.abc import Mapping
from dataclasses import MISSING, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from capsbench.config.overrides import METHOD_SECTIONS
from capsbench.config.reader import DATASET_KEYS, KEYS, PREVIEW_KEYS
from capsbench.config.spec import Header, MethodKeys, Outside, Published, Transfer, TransferSource
from capsbench.data.splits.settings import Selection, Split
from capsbench.models.base import study_fields
from capsbench.models.custom.settings import CustomKeys
from capsbench.models.registry import MODELS, model_class
from capsbench.models.tool import Tool
from capsbench.plugins.plugin import Plugin
from capsbench.prediction.postprocess import Evaluate
from capsbench.training.settings import Augment, LossName, Train
from capsbench.yamlfile import read_yaml

FILE_NAME = "study.schema.json"
Schema = dict[str, Any]

_SCALARS: dict[Any, Schema] = {
    int: {"type": "integer"},
    # YAML 1.1 parsers take 1e-3 for text, and any parser takes a name like 007 for a number.
    float: {"type": ["number", "string"], "pattern": r"^[-+]?[0-9.]+[eE][-+]?[0-9]+$"},
    str: {"type": ["string", "number", "boolean"]},
    bool: {"type": "boolean"},
    NoneType: {"type": "null"},
}
_PLUGIN = {"type": "string", "pattern": r"^[\w.]+:\w+$"}
_ANY_MAPPING = {"type": ["object", "null"]}


def _of(kind: Any) -> Schema:
    origin, inner = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _of(inner[0])
    if origin in (Union, UnionType):
        return {"anyOf": [*map(_of, inner)]}
    if origin is Literal:
        return {"enum": [*inner]}
    if origin is dict:
        return _named(_of(inner[1]))
    if origin is tuple:
        return {"type": "array", "items": _of(inner[0])}
    if kind is Plugin:
        return _PLUGIN
    if kind is Augment:
        return _mapping(_keys(kind) | {"custom_args": _ANY_MAPPING})
    if kind is Train:
        return _mapping(_keys(kind) | {"optimiser_args": _ANY_MAPPING})
    if kind is Selection:
        return {"anyOf": [_mapping(_keys(kind)), _of(tuple[str, ...])]}
    return _mapping(_keys(kind)) if is_dataclass(kind) else _SCALARS[kind]


def _keys(*settings: Any) -> dict[str, Schema]:
    keys = {}
    for each in settings:
        for field in study_fields(each):
            keys[field.name] = _of(field.type)
            has_default = field.default not in (MISSING, None) and not is_dataclass(field.default)
            # The defaults of training depend on the recipe.
            if has_default and each not in (Train, Augment):
                keys[field.name] = keys[field.name] | {"default": field.default}
    return keys


def _mapping(keys: dict[str, Schema]) -> Schema:
    return _ANY_MAPPING | {"properties": keys, "additionalProperties": False}


def _named(entry: Schema) -> Schema:
    return _ANY_MAPPING | {"additionalProperties": entry}


def _listing(keys: tuple[str, ...]) -> Schema:
    return _mapping({key: {"$ref": f"#/definitions/{key}"} for key in keys})


def _described(schema: Any, parent: str, descriptions: Mapping[str, str]) -> Any:
    """Copy a schema, and give each key under `properties` its description."""
    if isinstance(schema, list):
        return [_described(each, parent, descriptions) for each in schema]
    if not isinstance(schema, dict):
        return schema
    copy = {}
    for keyword, value in schema.items():
        if keyword in ("properties", "definitions"):
            copy[keyword] = {
                key: {
                    "description": descriptions.get(f"{parent}.{key}") or descriptions.get(key, "")
                }
                | _described(inner, key, descriptions)
                for key, inner in value.items()
            }
        else:
            copy[keyword] = _described(value, parent, descriptions)
    return copy


def study_schema() -> Schema:
    method: Schema = _keys(Tool, MethodKeys, *map(model_class, MODELS), CustomKeys, Outside) | {
        "model": {"anyOf": [{"enum": [*MODELS]}, _PLUGIN]},
        "loss": {"anyOf": [_of(LossName), _PLUGIN]},
        **dict.fromkeys(["args", "loss_args", "step_args"], _ANY_MAPPING),
        **{key: {"$ref": f"#/definitions/{key}"} for key in METHOD_SECTIONS},
    }
    values = {"type": "array", "minItems": 1}
    ranges = _mapping(dict.fromkeys(["range", "log"], _of(tuple[float, float])))
    lists = _named(values)
    changes = {"anyOf": [lists, {"type": "array", "items": {"type": "object"}}]}
    group = _mapping(
        {"method": _of(str), "base": _ANY_MAPPING, "vary": changes, **_keys(Published)}
    )
    train = {"train": {"$ref": "#/definitions/train"}}
    transfer = {"from": _mapping(_keys(TransferSource) | train), "fine_tune": _mapping(train)}
    sections = _keys(Header) | {
        "where": _named(_of(str | tuple[str, ...] | None)),
        "also_test": _named(_listing(("data", "where"))),
        "datasets": _named(_listing(DATASET_KEYS)),
        "split": _of(Split),
        "train": _of(Train),
        "evaluate": _of(Evaluate),
        "methods": _named(_mapping(method)),
        "grid": lists,
        "groups": _named(group),
        "stages": _named(group),
        "tune": _named({"anyOf": [changes, _named({"anyOf": [values, ranges]})]}),
        "transfer": _mapping(_keys(Transfer) | transfer),
    }

    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "capsbench study",
        **_listing(KEYS),
        "anyOf": [{"required": ["data", "methods"]}, {"required": ["datasets"]}],
        "definitions": sections | {"preview": _listing(PREVIEW_KEYS)},
    }
    return _described(schema, "", read_yaml(Path(__file__).with_name("descriptions.yaml")))


def schema_text() -> str:
    return json.dumps(study_schema(), indent=1) + "\n"

"""`parse_toml`: a TOML file as a pydantic model, with errors that name the key and the cure."""

import difflib
import re
import shlex
import tomllib
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from infinity_daemon.core.values import Frozen
from infinity_daemon.errors import BadInput
from infinity_daemon.user_files.reading import paste_hint

Model = TypeVar("Model", bound=BaseModel)
MOST_PROBLEMS_SHOWN = 5


class Section(Frozen):
    """A table of settings."""

    model_config = ConfigDict(allow_inf_nan=False, str_strip_whitespace=True)


def _check_url(url: str) -> str:
    if not re.fullmatch(r"https?://[^/\s]\S*", url):
        raise ValueError("it must start with http:// or https:// and a host, and have no spaces")
    return url


def _check_variable_name(name: str) -> str:
    looks_like_a_key = len(name) > 24 and not name.isupper()
    if not name.isidentifier() or looks_like_a_key:
        raise ValueError("give the name of an environment variable, such as OPENAI_API_KEY, and not the key itself")
    return name


def _split_command(command: object) -> object:
    return shlex.split(command) if isinstance(command, str) else command


Url = Annotated[str, AfterValidator(_check_url)]
VariableName = Annotated[str, AfterValidator(_check_variable_name)]
Command = Annotated[tuple[str, ...], BeforeValidator(_split_command)]
"""A program and its arguments, as a list or as one text that is split as a shell would."""


def parse_toml(model: type[Model], text: str, path: str) -> Model:
    """Return the file's text as that model. Raises BadInput."""
    try:
        return model.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{path} is not valid TOML: {error}.{paste_hint(text)}") from None
    except RecursionError:
        raise BadInput(f"{path} is nested too deeply.") from None
    except ValidationError as error:
        problems = [_describe(model, details) for details in error.errors()[:MOST_PROBLEMS_SHOWN]]
        raise BadInput(f"{path}: {'; '.join(problems)}.") from None
    except ValueError:
        raise BadInput(f"{path} has a number with too many digits.") from None


def _describe(model: type[BaseModel], error: ErrorDetails) -> str:
    keys = [str(part) for part in error["loc"]]
    message = error["msg"].removeprefix("Value error, ")
    if not keys:
        return message
    where = ".".join(keys)
    match error["type"]:
        case "tuple_type" | "frozen_set_type":
            return f'{where} must be a list, as in {keys[-1]} = ["…"]'
        case "model_type" | "dict_type":
            return f"{where} must be a table. Write [{where}], with its settings below that"
        case "missing":
            return f"{where} is missing"
        case "extra_forbidden":
            return f"{where} is not a setting. {_cure_for_unknown_key(model, keys[:-1], keys[-1], error['input'])}"
    return f"{where}: {message}"


def _cure_for_unknown_key(model: type[BaseModel], tables: list[str], key: str, value: object) -> str:
    if key in model.model_fields:
        return f"Move {key} to the top of the file, above every [table]"
    section, is_named_by_user = _section_at(model, tables)
    known = list(section.model_fields)
    close = difflib.get_close_matches(key.lower(), known, 1)
    if close:
        return f"Write {close[0]}"
    if is_named_by_user and isinstance(value, dict):  # TOML reads [models.qwen2.5] as a table "5" in "qwen2".
        return f"Use {', '.join(known)}, and put a name in quotes if it has a dot"
    return f"Use one of {', '.join(known)}"


def _section_at(model: type[BaseModel], tables: list[str]) -> tuple[type[BaseModel], bool]:
    """Return the model of a table, and whether its name is one that the user chooses."""
    kind: Any = model
    is_named_by_user = False
    for name in tables:
        is_named_by_user = get_origin(kind) is dict
        kind = get_args(kind)[1] if is_named_by_user else kind.model_fields[name].annotation
        if type(None) in get_args(kind):
            kind = get_args(kind)[0]
    return kind, is_named_by_user

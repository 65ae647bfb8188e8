"""Generates the API, command and configuration references. Usage: python -m scripts.generate_reference"""

import ast
import inspect
import json
import re
import typing
from collections.abc import Iterator
from pathlib import Path

import click
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

import visadj_plugin
from eval.tables import format_markdown_table
from sam_road_patch import cli as patch_cli
from sam_road_patch.options import Options
from visadj_plugin import cli
from visadj_plugin.model.settings import ModelSettings
from visadj_plugin.training.recipe import Recipe

ROOT = Path(__file__).parents[1]
Definition = ast.FunctionDef | ast.ClassDef
# Public names that are imported from their own modules.
_MODULE_LEVEL_NAMES = {
    "visadj_plugin.graph.pruning": ("nearest_pairs", "prune"),
    "visadj_plugin.graph.statistics": ("density", "clustering", "mean_path_length"),
    "sam_road_patch.head": ("VisAdjTopoNet",),
}
_HEADER = "<!-- Generated from the source by `make docs`. Do not edit. -->"
_CONSTRAINT_SYMBOLS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<", "multiple_of": "multiple of"}


def _parse_definitions(path: Path) -> dict[str, Definition]:
    """Return the top-level definitions of a module. Parsing avoids importing torch."""
    return {node.name: node for node in ast.parse(path.read_bytes()).body if isinstance(node, Definition)}


def list_public_definitions() -> dict[str, tuple[Path, Definition]]:
    """Return the source file and the definition of each public name, by its import path."""
    modules = {
        f"visadj_plugin.{name}": f"visadj_plugin.{module}" for name, module in visadj_plugin._EXPORT_MODULES.items()
    }
    modules |= {f"{module}.{name}": module for module, names in _MODULE_LEVEL_NAMES.items() for name in names}
    paths = {name: ROOT / f"{module.replace('.', '/')}.py" for name, module in modules.items()}
    return {name: (path, _parse_definitions(path)[name.rpartition(".")[2]]) for name, path in paths.items()}


def _format_signature(function: ast.FunctionDef) -> str:
    parameters = re.sub(r"^(self|cls)(, |$)", "", ast.unparse(function.args))
    suffix = f" -> {ast.unparse(function.returns).strip("'")}" if function.returns else ""
    if len(function.name + parameters + suffix) > 100:
        # Split at the commas that precede a parameter, not those inside an annotation or a default.
        parameters = "\n    " + re.sub(r", (?=\*|/,|\w+[:=])", ",\n    ", parameters) + ",\n"
    return f"```text\n{function.name}({parameters}){suffix}\n```"


def _format_docstring(definition: Definition) -> str:
    """Convert a Google-style docstring to Markdown."""
    text = ast.get_docstring(definition) or ""
    text = re.sub(r"\n {8,}", " ", text)

    def format_section(match: re.Match[str]) -> str:
        body = re.sub(r"(?m)^ {4}(\*{0,2}\w+): ", r"- `\1`: ", match[2])
        return f"**{match[1]}**\n\n" + re.sub(r"(?m)^ {4}", "", body)

    return re.sub(r"(?m)^(Args|Attributes|Returns|Yields|Raises):\n((?: {4}.*\n?)+)", format_section, text)


def _iter_definition_blocks(title: str, definition: Definition, level: int) -> Iterator[str]:
    yield f"{'#' * level} `{title}`"
    if isinstance(definition, ast.FunctionDef):
        if not any("property" in ast.unparse(decorator) for decorator in definition.decorator_list):
            yield _format_signature(definition)
        yield _format_docstring(definition)
        return
    yield _format_docstring(definition)
    for member in definition.body:
        if isinstance(member, ast.FunctionDef) and not member.name.startswith("_") and ast.get_docstring(member):
            yield from _iter_definition_blocks(f"{definition.name}.{member.name}", member, level + 1)


def _find_result_types(path: Path, definition: Definition) -> dict[str, Definition]:
    """Return the project's classes in a function's return annotation."""
    if not isinstance(definition, ast.FunctionDef) or definition.returns is None:
        return {}
    names = set(re.findall(r"\w+", ast.unparse(definition.returns)))
    definitions = _parse_definitions(path)
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom) and names & {alias.name for alias in node.names}:
            source = ROOT / f"{(node.module or '').replace('.', '/')}.py"
            definitions |= _parse_definitions(source) if source.exists() else {}
    return {name: definitions[name] for name in names & definitions.keys()}


def iter_api_blocks() -> Iterator[str]:
    """Yield the Markdown blocks of docs/api.md."""
    yield "# Python API"
    yield "These names are public, and their signatures are typed. Every other name can change in any release."
    definitions, result_types = list_public_definitions(), {}
    summaries = [(f"`{name}`", _format_docstring(node).partition("\n")[0]) for name, (_, node) in definitions.items()]
    yield format_markdown_table(["Name", "Summary"], summaries)
    for name, (path, definition) in definitions.items():
        yield from _iter_definition_blocks(name, definition, 2)
        result_types |= _find_result_types(path, definition)
    yield "## Result types"
    for name in sorted(result_types.keys() - set(visadj_plugin.__all__)):
        yield from _iter_definition_blocks(name, result_types[name], 3)


def _escape_cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")


def iter_cli_blocks() -> Iterator[str]:
    """Yield the Markdown blocks of docs/cli.md."""
    yield "# Commands"
    yield "Results go to stdout and progress to stderr. Invalid input exits with status 2 and a message."
    yield (
        "If stderr is not a terminal, progress is one line every 30 seconds, or one per update with "
        "`VISADJ_PROGRESS=all`. `VISADJ_CACHE` sets the cache directory, and `OMP_NUM_THREADS` the thread count."
    )
    for program, group in (("visadj", cli.main), ("sam-road-patch", patch_cli.main)):
        group_context = click.Context(group, info_name=program)
        for name in group.list_commands(group_context):
            command = group.get_command(group_context, name)
            context = click.Context(command, group_context, info_name=name)
            yield f"## `{context.command_path}`"
            yield f"```text\n{context.command_path} {' '.join(command.collect_usage_pieces(context))}\n```"
            yield inspect.cleandoc(command.help or "").replace("\b\n", "")
            options = [parameter for parameter in command.params if isinstance(parameter, click.Option)]
            records = filter(None, (parameter.get_help_record(context) for parameter in options))
            if rows := [(f"`{_escape_cell(flags)}`", _escape_cell(text)) for flags, text in records]:
                yield format_markdown_table(["Option", "Description"], rows)


def _find_section_type(annotation: object) -> type[BaseModel] | None:
    candidates = (annotation, *typing.get_args(annotation))
    return next((kind for kind in candidates if isinstance(kind, type) and issubclass(kind, BaseModel)), None)


def iter_fields(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yield the dotted key and the field of each leaf of `model`."""
    for name, field in model.model_fields.items():
        key = prefix + (field.alias or name)
        if section_type := _find_section_type(field.annotation):
            yield from iter_fields(section_type, f"{key}.")
        else:
            yield key, field


def _format_allowed_values(field: FieldInfo) -> str:
    literals = [
        kind
        for kind in (field.annotation, *typing.get_args(field.annotation))
        if typing.get_origin(kind) is typing.Literal
    ]
    choices = [f"`{choice}`" for literal in literals for choice in typing.get_args(literal)]
    limits = [
        f"{symbol} {getattr(constraint, name)}"
        for constraint in field.metadata
        for name, symbol in _CONSTRAINT_SYMBOLS.items()
        if getattr(constraint, name, None) is not None
    ]
    return ", ".join(choices + limits)


def _format_field_table(fields: list[tuple[str, FieldInfo]]) -> str:
    rows = []
    for key, field in fields:
        default = (
            "required"
            if field.is_required()
            else f"`{json.dumps(to_jsonable_python(field.get_default(call_default_factory=True)))}`"
        )
        rows.append((f"`{key}`", default, _format_allowed_values(field), _escape_cell(field.description or "")))
    return format_markdown_table(["Key", "Default", "Values", "Description"], rows)


def iter_configuration_blocks() -> Iterator[str]:
    """Yield the Markdown blocks of docs/configuration.md."""
    yield "# Configuration keys"
    yield "A dot denotes nesting: `head.width` is the key `width` in the mapping `head`."
    yield "## Model"
    yield "The keys of `model.json`, and of the `model` section of a recipe. The shipped models set their own values."
    yield _format_field_table(list(iter_fields(ModelSettings)))
    yield "## Recipe"
    yield "The YAML file of [`visadj train --config`](training.md). An unknown key is an error."
    yield _format_field_table([item for item in iter_fields(Recipe) if not item[0].startswith("model.")])
    yield "## SAM-Road++ patch"
    yield (
        "The keys that [the patch](sam-road.md) reads from an upstream config. `VISADJ.head`, `VISADJ.losses` and "
        "`VISADJ.labels` take the keys of `head`, `losses` and `labels` above."
    )
    shared_sections = ("VISADJ.head.", "VISADJ.losses.", "VISADJ.labels.")
    yield _format_field_table([item for item in iter_fields(Options) if not item[0].startswith(shared_sections)])


def render_pages() -> dict[Path, str]:
    """Return the content of each generated page, by its path."""
    pages = {"api": iter_api_blocks(), "cli": iter_cli_blocks(), "configuration": iter_configuration_blocks()}
    return {
        ROOT / "docs" / f"{name}.md": "\n\n".join(block.strip() for block in (_HEADER, *blocks) if block) + "\n"
        for name, blocks in pages.items()
    }


if __name__ == "__main__":
    for page_path, content in render_pages().items():
        page_path.write_text(content, encoding="utf-8")

"""The lines to insert into a checkout. Anchors are located in the syntax tree, so user edits do not affect them."""

import ast
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

HOOKS_ALIAS = "_sam_road_patch"
MODEL_CLASSES = ("SAMRoadplus", "SAMRoad")
PATH_PATTERNS = ("rgb_pattern", "keypoint_mask_pattern", "road_mask_pattern", "gt_graph_pattern")


class Insertion(NamedTuple):
    """A line of `code` to insert before or after `statement`, with the same indentation."""

    statement: ast.stmt
    code: str
    after: bool = False


class AnchorNotFoundError(Exception):
    """An anchor statement is missing or ambiguous. The message describes the expected statement."""


def plan_insertions(file_name: str, tree: ast.Module) -> list[Insertion]:
    # The hooks are imported first, because they install the shims that upstream's imports need.
    first_statement = next((statement for statement in tree.body if not _must_precede_imports(statement)), None)
    insertions = PLANNERS[file_name](tree)
    assert first_statement is not None
    return [Insertion(first_statement, f"import sam_road_patch.hooks as {HOOKS_ALIAS}"), *insertions]


def _must_precede_imports(statement: ast.stmt) -> bool:
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_docstring or (isinstance(statement, ast.ImportFrom) and statement.module == "__future__")


def _find_calls(node: ast.AST, name: str) -> list[ast.Call]:
    calls = (call for call in ast.walk(node) if isinstance(call, ast.Call))
    return [call for call in calls if name in (getattr(call.func, "id", None), getattr(call.func, "attr", None))]


def _find_assignments(node: ast.AST) -> Iterator[ast.Assign]:
    return (statement for statement in ast.walk(node) if isinstance(statement, ast.Assign))


def _find_assigned_names(node: ast.AST) -> set[str]:
    return {child.id for child in ast.walk(node) if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store)}


def _require_one(matches: list, description: str) -> Any:
    if len(matches) != 1:
        raise AnchorNotFoundError(f"exactly one {description}, and found {len(matches)}")
    return matches[0]


def _find_method_assignment(tree: ast.AST, method: str) -> tuple[ast.Assign, str, ast.Call]:
    """Return the statement `result = receiver.method(...)`, the source of `receiver`, and the call."""
    matches = [
        (statement, ast.unparse(call.func.value), call)
        for statement in _find_assignments(tree)
        for call in _find_calls(statement, method)
        if isinstance(call.func, ast.Attribute)
    ]
    return _require_one(matches, f"assignment from a call of .{method}()")


def _plan_script(tree: ast.Module, role: str, *required_calls: str) -> list[Insertion]:
    """Register the flags before `parse_args()`, and apply them directly after it."""
    if not any(_find_calls(tree, name) for name in MODEL_CLASSES):
        raise AnchorNotFoundError("a call of SAMRoadplus() or SAMRoad()")
    for name in ("load_config", *required_calls):
        if not _find_calls(tree, name):
            raise AnchorNotFoundError(f"a call of {name}()")
    parse_statement, parser, _ = _find_method_assignment(tree, "parse_args")
    return [
        Insertion(parse_statement, f'{HOOKS_ALIAS}.add_options({parser}, "{role}")'),
        Insertion(
            parse_statement, f"{HOOKS_ALIAS}.start({ast.unparse(parse_statement.targets[0])}, globals())", after=True
        ),
    ]


def _plan_inferencer(tree: ast.Module) -> list[Insertion]:
    insertions = _plan_script(tree, "infer", "infer_one_img")
    scoring_statement, net, _ = _find_method_assignment(tree, "infer_toponet")
    function = _require_one(
        [node for node in tree.body if scoring_statement in ast.walk(node)], "function that scores pairs"
    )
    # The dict from which upstream later reads the node pair of each score.
    batch_names = {
        ast.unparse(node.value)
        for node in ast.walk(function)
        if isinstance(node, ast.Subscript) and ast.unparse(node.slice) == "'pairs'"
        if node.lineno > scoring_statement.lineno
    }
    batch_name = _require_one(list(batch_names), "dict whose ['pairs'] is read after .infer_toponet()")
    insertions.append(Insertion(scoring_statement, f"{HOOKS_ALIAS}.adopt_pairs({net}, {batch_name})", after=True))

    block, loop = _require_one(
        [
            (block, loop)
            for block in ast.walk(tree)
            if isinstance(block, ast.Module | ast.If | ast.FunctionDef)
            for loop in block.body
            if isinstance(loop, ast.For) and isinstance(loop.iter, ast.Name) and _find_calls(loop, "infer_one_img")
        ],
        "loop over a list of tiles that calls infer_one_img()",
    )
    format_calls = [call for read in _find_calls(loop, "read_rgb_img") for call in _find_calls(read, "format")]
    pattern = ast.unparse(_require_one(format_calls, "read_rgb_img(PATTERN.format(...)) in that loop").func.value)
    names = f"{ast.unparse(loop.iter)}, {pattern}"
    net = ast.unparse(_find_calls(loop, "infer_one_img")[0].args[0])
    # Inserted before the config is saved, so that the saved config contains the tuned thresholds.
    save_statements = [
        statement for statement in block.body if _find_calls(statement, "create_output_dir_and_save_config")
    ]
    save_statement = _require_one(
        save_statements, "statement before that loop that calls create_output_dir_and_save_config()"
    )
    insertions.append(Insertion(save_statement, f"{names} = {HOOKS_ALIAS}.images({net}, {names})"))
    # SAM-Road's inferencer also opens the ground truth of each tile.
    if "gt_graph_pattern" in {child.id for child in ast.walk(loop) if isinstance(child, ast.Name)}:
        code = f"gt_graph_pattern = {HOOKS_ALIAS}.copy_truths({ast.unparse(loop.iter)}, gt_graph_pattern)"
        insertions.append(Insertion(save_statement, code))
    return insertions


def _plan_dataset(tree: ast.Module) -> list[Insertion]:
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef) and node.name == "SatMapDataset"]
    methods = [
        node for node in _require_one(classes, "class SatMapDataset").body if getattr(node, "name", "") == "__init__"
    ]
    constructor = _require_one(methods, "SatMapDataset.__init__")
    if missing := [name for name in PATH_PATTERNS if name not in _find_assigned_names(constructor)]:
        raise AnchorNotFoundError(f"the file name pattern {missing[0]} in SatMapDataset.__init__")
    loops = [
        statement
        for statement in constructor.body
        if isinstance(statement, ast.For) and _find_calls(statement, "GraphLabelGenerator")
    ]
    tile_ids = ast.unparse(_require_one(loops, "loop over tiles that calls GraphLabelGenerator()").iter)
    assignments = [
        statement
        for statement in constructor.body
        if isinstance(statement, ast.Assign) and tile_ids in _find_assigned_names(statement)
    ]
    assignment = _require_one(assignments, f"assignment to {tile_ids} in SatMapDataset.__init__")
    names = ", ".join((tile_ids, *PATH_PATTERNS))
    return [Insertion(assignment, f"{names} = {HOOKS_ALIAS}.tiles(self, {names})", after=True)]


PLANNERS: dict[str, Callable[[ast.Module], list[Insertion]]] = {
    "train.py": lambda tree: _plan_script(tree, "train", "SatMapDataset", "Trainer"),
    "test.py": lambda tree: _plan_script(tree, "test", "SatMapDataset", "Trainer"),
    "inferencer.py": _plan_inferencer,
    "dataset.py": _plan_dataset,
}

"""Tool definitions, as `tools/list` and sampling carry them."""

from bridge.protocol.convert import shapes
from bridge.protocol.convert.edits import Lost, is_string, members, replaced, rewrite, without
from bridge.protocol.convert.schemas import convert_input_schema, convert_output_schema
from bridge.protocol.raw import NULL, Fields, as_object, raw
from bridge.protocol.revisions import Feature, Revision


def convert_tools(holder: Fields, revision: Revision, lost: Lost) -> Fields:
    """Converts the array under `tools`."""
    listed = members(holder.get("tools"))
    if not listed:
        return holder
    count = len(listed)
    # Nobody can call a tool without a name, and it would cost a strict client all the others.
    listed = [tool for tool in listed if isinstance(tool, dict) and is_string(tool.get("name"))]
    if dropped := len(listed) < count:
        lost("tool without a name")
    changed = rewrite(listed, lambda tool: _convert_tool(tool, revision, lost))
    return {**holder, "tools": raw(listed)} if changed or dropped else holder


def _convert_tool(tool: Fields, revision: Revision, lost: Lost) -> Fields:
    tool = shapes.TOOL.tidy(tool)
    tool = replaced(tool, "inputSchema", convert_input_schema(tool.get("inputSchema", NULL), revision, lost))
    if "outputSchema" in tool:
        schema = convert_output_schema(tool["outputSchema"], revision, lost)
        tool = without(tool, "outputSchema") if schema is None else replaced(tool, "outputSchema", schema)
    if is_string(tool.get("title")) and not revision.has(Feature.TITLES) and revision.has(Feature.TOOL_ANNOTATIONS):
        annotations = as_object(tool.get("annotations")) or {}
        if "title" not in annotations:
            tool = {**tool, "annotations": raw(annotations | {"title": tool["title"]})}
    return tool

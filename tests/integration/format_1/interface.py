"""Describes the public interface as `{section: {subject: [property, ...]}}`, without help texts or descriptions."""

import json
import re
from collections import defaultdict
from contextlib import chdir

import typer
from prometheus_client.parser import text_string_to_metric_families

from tests.integration.format_1.harness import extract_deployment, read_fixture_json, send_request, serve_model_stub
from tests.support.cli import run_server
from trailrank.backend.cli.main import app
from trailrank.core.settings import Settings


def describe_interface(directory):
    """Run the API in `directory`. Every model request fails, so that the degradation counter has samples."""
    bundle_info = read_fixture_json("expected.json")["model_server"]["edition"]["response"]
    with (
        chdir(extract_deployment(directory)),
        serve_model_stub(lambda path, _: bundle_info if path == "/v1/edition" else None) as model_url,
        run_server(TRAILRANK_MODEL_URL=model_url) as (_, client),
    ):
        send_request(client, {"method": "POST", "url": "/v1/search", "json": {"query": "jaguar", "expand": True}})
        openapi = send_request(client, {"method": "GET", "url": "/openapi.json"})
        metrics = client.get("/metrics").text
    settings_schema = Settings.model_json_schema()
    sections = {
        "commands": describe_command("trailrank", typer.main.get_command(app)),
        "operations": describe_operations(openapi),
        "settings": describe_schema("settings", settings_schema, settings_schema.get("$defs", {}), is_input=True),
        "metrics": describe_metrics(metrics),
    }
    return {name: group_by_subject(pairs) for name, pairs in sections.items()}


def group_by_subject(pairs):
    properties = defaultdict(set)
    for subject, value in pairs:
        properties[subject].add(value)
    return {subject: sorted(values) for subject, values in sorted(properties.items())}


def describe_command(path, command):
    """Positional arguments are identified by index, because a caller never types their names."""
    yield path, "command"
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    for parameter in command.params:
        is_argument = parameter in arguments
        names = [f"argument {arguments.index(parameter)}"] if is_argument else parameter.opts + parameter.secondary_opts
        usage, _ = parameter.get_help_record(typer.Context(command))
        choices = [choice for group in re.findall(r"<(\S+\|\S+)>", usage) for choice in group.split("|")]
        for name in names:
            subject = f"{path} {name}"
            yield subject, "required" if parameter.required else f"default={json.dumps(parameter.default)}"
            yield from ((subject, f"choice={choice}") for choice in choices)
            if parameter.multiple or parameter.nargs == -1:
                yield subject, "repeatable"
            if not is_argument and parameter.is_flag:
                yield subject, "flag"
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from describe_command(f"{path} {name}", subcommand)


def describe_operations(openapi):
    definitions = openapi["components"]["schemas"]
    for path, operations in openapi["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            yield route, f"operationId={operation['operationId']}"
            for parameter in operation.get("parameters", []):
                subject = f"{route} {parameter['in']}.{parameter['name']}"
                yield from describe_schema(subject, parameter["schema"], definitions, is_input=True)
                if not parameter["required"]:
                    yield subject, "optional"
            for label, message in {"body": operation.get("requestBody", {}), **operation["responses"]}.items():
                for content in message.get("content", {}).values():
                    schema = content.get("schema", {})
                    yield from describe_schema(f"{route} {label}", schema, definitions, is_input=label == "body")


def describe_schema(subject, schema, definitions, is_input, ancestors=()):
    """Resolve `$ref`s. An optional input field must stay optional, and a required output field must stay required."""
    if not isinstance(schema, dict):
        return
    yield from describe_value(subject, schema)
    if (reference := schema.get("$ref")) and reference not in ancestors:
        definition = definitions[reference.rpartition("/")[2]]
        yield from describe_schema(subject, definition, definitions, is_input, (*ancestors, reference))

    children = [(subject, child) for keyword in ("anyOf", "oneOf", "allOf") for child in schema.get(keyword, [])]
    children += [(f"{subject}[]", child) for child in [schema.get("items"), *schema.get("prefixItems", [])]]
    map_values = [schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()]
    children += [(f"{subject}.*", child) for child in map_values]
    for name, child in schema.get("properties", {}).items():
        children.append((f"{subject}.{name}", child))
        is_required = name in schema.get("required", [])
        if is_required != is_input:
            yield f"{subject}.{name}", "required" if is_required else "optional"
        elif not child.keys() - {"title", "description"}:
            yield f"{subject}.{name}", "any"
    for child_subject, child in children:
        yield from describe_schema(child_subject, child, definitions, is_input, ancestors)


def describe_value(subject, schema):
    if "default" in schema:
        yield subject, f"default={json.dumps(schema['default'])}"
    if "type" in schema:
        yield subject, schema["type"]
    choices = [schema["const"]] if "const" in schema else schema.get("enum", [])
    for choice in choices:
        yield subject, f"choice={choice}"


def describe_metrics(text):
    for family in text_string_to_metric_families(text):
        if family.name.startswith("trailrank_") and not family.name.endswith("_created"):
            yield family.name, family.type
            for sample in family.samples:
                for label, value in sample.labels.items():
                    yield family.name, f"stage={value}" if label == "stage" else f"label={label}"

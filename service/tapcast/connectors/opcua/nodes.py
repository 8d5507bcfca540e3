"""Parse node ids from the configuration, and read nodes' attributes from a server."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from asyncua import Client, ua
from asyncua.common.ua_utils import data_type_to_variant_type

from tapcast.connectors.config import OpcUaConfig
from tapcast.connectors.opcua.session import get_status_name, is_good
from tapcast.errors import BadInputError

_NODES_PER_CALL = 20  # with five attributes each, within the limits of small PLCs
_READ, _WRITE, _HISTORY_READ = 1, 2, 4  # bits of a node's access level
_ATTRIBUTES = ("DataType", "ValueRank", "UserAccessLevel", "Historizing", "Value")


@dataclass(frozen=True)
class Variable:
    """A scalar variable on a server."""

    id: ua.NodeId
    type: ua.VariantType  # Null if the node takes any type, and holds nothing
    readable: bool
    writable: bool
    has_history: bool
    current_value: ua.DataValue


def split_into_batches[T](items: Sequence[T]) -> list[Sequence[T]]:
    return [
        items[start : start + _NODES_PER_CALL] for start in range(0, len(items), _NODES_PER_CALL)
    ]


def parse_node_id(text: str, namespaces: Sequence[str] | None = None) -> ua.NodeId:
    """Parse a node id. With `namespaces`, resolve nsu=URI to its namespace index."""
    try:
        node = ua.ExpandedNodeId.from_string(text.strip())
        ua.ua_binary.nodeid_to_binary(node)  # rejects out-of-range numbers
    except Exception:
        raise BadInputError(f"{text!r:.200} is not a node id such as ns=2;s=BF1.Temp") from None
    if node.NamespaceUri is None and not node.ServerIndex:
        return ua.NodeId(node.Identifier, node.NamespaceIndex, node.NodeIdType)
    if namespaces is None:
        return node
    if node.NamespaceUri not in namespaces:
        raise BadInputError(f"the server has no such namespace, only {', '.join(namespaces)}")
    return ua.NodeId(node.Identifier, namespaces.index(node.NamespaceUri), node.NodeIdType)


def check_node_ids(servers: Iterable[OpcUaConfig], namespaces: Sequence[str] | None = None) -> None:
    """Raise BadInputError if an id is invalid, or a written node is used by another key."""
    servers = list(servers)
    reads = [
        (config, f"read.{tag}", text) for config in servers for tag, text in config.read.items()
    ]
    writes = [
        (config, f"write.{sensor}.{key}", text)
        for config in servers
        for sensor, nodes in config.write.items()
        for key, text in nodes.items()
    ]
    key_by_node: dict[tuple[str, str], str] = {}
    for server, name, text in reads + writes:
        try:
            node = (server.address, parse_node_id(text, namespaces).to_string())
        except BadInputError as error:
            if namespaces is not None:  # an unknown namespace affects only its own node
                continue
            raise BadInputError(f"{name}: {error}") from None
        if node in key_by_node and name.startswith("write"):
            is_read = key_by_node[node].startswith("read")
            reason = (
                "a prediction would become its own input"
                if is_read
                else "each needs a node of its own"
            )
            raise BadInputError(f"{name}: the node {text} is also {key_by_node[node]}; {reason}")
        key_by_node[node] = name


async def describe_nodes(client: Client, nodes: Mapping[str, str]) -> dict[str, Variable | str]:
    """Return, by name, each node's attributes, or an error message if it is unusable."""
    namespaces = await client.get_namespace_array()
    variables: dict[str, Variable | str] = {}
    ids: dict[str, ua.NodeId] = {}
    for name, text in nodes.items():
        try:
            ids[name] = parse_node_id(text, namespaces)
        except BadInputError as error:
            variables[name] = str(error)
    types: dict[ua.NodeId, ua.VariantType] = {}
    for names in split_into_batches(list(ids)):
        value_ids = [
            ua.ReadValueId(ids[name], ua.AttributeIds[attribute])
            for name in names
            for attribute in _ATTRIBUTES
        ]
        request = ua.ReadParameters(0, ua.TimestampsToReturn.Both, value_ids)
        responses = iter(await client.uaclient.read(request))
        for name in names:
            attribute_values = [next(responses) for _ in _ATTRIBUTES]
            variables[name] = await _build_variable(client, ids[name], attribute_values, types)
    return {name: variables[name] for name in nodes}


async def _build_variable(
    client: Client,
    node: ua.NodeId,
    attribute_values: list[ua.DataValue],
    types: dict[ua.NodeId, ua.VariantType],
) -> Variable | str:
    data_type, rank, access, historizing, _ = (
        attribute_value.to_python() for attribute_value in attribute_values
    )
    status, current = attribute_values[0].StatusCode, attribute_values[-1]
    if status and not is_good(status):
        name = get_status_name(status)
        if name == "BadAttributeIdInvalid":
            return "the node is not a variable"
        return f"the server has no such node ({name})" if "NodeId" in name else name
    if (rank is not None and rank >= 0) or isinstance(current.to_python(), list):
        return "the node holds an array"
    if data_type not in types:
        types[data_type] = await _resolve_built_in_type(client, data_type)
    variant_type = types[data_type]
    if variant_type == ua.VariantType.Variant:  # any type: use that of the current value
        variant_type = current.Value.VariantType if current.Value else ua.VariantType.Null
    access = _READ | _WRITE if access is None else access
    history = bool(access & _HISTORY_READ or historizing)
    return Variable(
        node, variant_type, bool(access & _READ), bool(access & _WRITE), history, current
    )


async def _resolve_built_in_type(client: Client, data_type: ua.NodeId) -> ua.VariantType:
    try:
        return await data_type_to_variant_type(client.get_node(data_type))
    except ua.UaError, ValueError:
        return ua.VariantType.Variant
